"""Makes the file `method/NAME.yaml` the section `method.NAME`, with every setting of the class that it names.

Hydra would merge all files of a group into one section, unless each repeated its own name in a header.
"""

from hydra._internal.config_repository import ConfigRepository
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf

from experiments.commands.catalogue import CONFIG_MODULE
from experiments.config.method_settings import defaults_of
from experiments.core.errors import UserError

# In a run's config: the methods that `method=` replaces. One that it names again keeps its settings.
FORMER_METHODS = "former_methods"
_load_config = ConfigRepository.load_config


def _load_with_section(repository: ConfigRepository, config_path: str) -> ConfigResult | None:
    loaded = _load_config(repository, config_path)
    if loaded and isinstance(loaded.config, DictConfig) and FORMER_METHODS in loaded.config:
        # Each composition, and so each job of a sweep, has its own repository, and loads the run first.
        vars(repository)[FORMER_METHODS] = OmegaConf.to_container(loaded.config.pop(FORMER_METHODS))
    group, _, name = config_path.removesuffix(".yaml").partition("/")
    is_ours = any(source.path == CONFIG_MODULE for source in repository.get_sources())
    if not (loaded and is_ours and group == "method" and not loaded.header["package"]):
        return loaded
    if not (isinstance(loaded.config, DictConfig) and "_target_" in loaded.config and name.isidentifier()):
        raise UserError(f"method/{name}.yaml must have a plain name, and name its class under _target_.")
    loaded.header["package"] = f"method.{name}"
    for key, default in defaults_of(loaded.config._target_).items():
        loaded.config.setdefault(key, default)
    former = vars(repository).get(FORMER_METHODS, {}).get(name, {})
    if former.get("_target_") == loaded.config._target_:
        loaded.config.update({key: value for key, value in former.items() if key in loaded.config})
    return loaded


def install() -> None:
    ConfigRepository.load_config = _load_with_section  # type: ignore[method-assign,assignment]
