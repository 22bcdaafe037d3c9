app_name: experiments
header: ""
footer: ""
template: |
  Fine-tune Transformer models on TensorFlow.

  Usage: python -m experiments [-m] [group=option ...] [key=value ...]

  Examples:
    python -m experiments                                    the built-in demo
    python -m experiments task=glue task.name=mrpc data.path=glue_data model=bert_base
    python -m experiments task=classify data.train=tickets.csv task.text=body task.label=team
    python -m experiments task=nq model=bert_large strategy=tpu
    python -m experiments task=squad data=sample mode=check  what a run would do
    python -m experiments -m task=imdb optimizer.lr=2e-5,3e-5,5e-5 seed=1,2,3
    python -m experiments mode=predict run=outputs/imdb/RUN data.test=new.csv output=labels.csv
    python -m experiments.compare outputs
    tensorboard --logdir outputs

  Modes: train, eval, predict, export, score, prepare, check

  Groups:
  $APP_CONFIG_GROUPS
  Add --cfg job to any command to see all of its keys, and --hydra-help for Hydra's own flags.
  Exit status: 0 finished, 1 failed, 2 a mistake in the command or data, 75 interrupted.
