# The demo's data. It stands apart so that `dvc repro` reaches it only while params.yaml points at data/digits.
stages:
  digits:
    desc: Write 5,000 MNIST digits as an image folder and a label table
    wdir: ..
    cmd: sh pipeline/stage.sh digits
    deps: [pipeline/stages/digits.py, inference/errors.py, pipeline/background.py, pipeline/data/rulers.py,
          pipeline/environment.py, pipeline/mlflow_run.py, pipeline/params.py, pipeline/paths.py,
          pipeline/services.py, pipeline/stage.py, pipeline/tracking.py]
    outs: [data/digits, outputs/logs/digits]
