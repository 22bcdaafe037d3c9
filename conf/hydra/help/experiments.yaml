app_name: experiments
header: ""
footer: ""
template: |
  Fine-tune Transformer models on TensorFlow.

  Usage: python -m experiments [-m] [group=option ...] [key=value ...]
  The installed command `experiments` does the same, as do `experiments compare` and `experiments study`.

  Examples:
    python -m experiments                                      runs the built-in demo
    python -m experiments task=classify recipe=quick data.train=tickets.csv task.text=body task.label=team
    python -m experiments task=nq model=bert_large strategy=tpu
    python -m experiments -m task=imdb optimizer.lr=2e-5,3e-5,5e-5 seed=1,2,3
    python -m experiments mode=report run=outputs/classify/RUN
    python -m experiments mode=predict run=outputs/classify/RUN data.test=new.csv output=labels.csv
    python -m experiments mode=serve run=outputs/classify/RUN
    python -m experiments.compare outputs
    python -m experiments.study paper.yaml
    tensorboard --logdir outputs

  The keys that most commands need:
    data.train=train.csv         the training data; data.eval and data.test name the other splits
    data.path=glue_data          a folder or archive that holds all splits
    data=sample                  tries a task on a little built-in data
    model=minilm                 a preset; this one is sentence-transformers/all-MiniLM-L6-v2
    model.source=ORG/NAME        any other model, by its Hub id or folder, or an earlier run
    optimizer.lr=3e-5            the peak learning rate
    trainer.epochs=3             the length of training
    trainer.batch_size=32        the number of sequences in a step
    task.max_length=128          the most tokens of a text that are read
    run=FOLDER                   opens a run, or trains into this folder
    like=FOLDER                  starts a new run with that one's settings
    tag=NAME                     labels a run, and makes it a separate one

  Modes, as mode=NAME: train, check, prepare, eval, report, predict, score, export, serve, suggest, list, clean

  Groups:
  $APP_CONFIG_GROUPS
  --plan lists the jobs of a sweep, and trains nothing.
  task=NAME --help adds that task's own keys. --cfg job shows all keys of a command with their values.
  For tab completion in bash: eval "$(experiments --shell-completion)"
  Exit status: 0 finished, 1 failed, 2 a mistake in the command or data, 75 interrupted.
