from experiments.reports.run_report import write

__all__ = ["write"]
