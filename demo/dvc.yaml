# The demo's data. It stands apart so that `dvc repro` reaches it only while params.yaml points at data/digits.
stages:
  digits:
    desc: Write 5,000 MNIST digits as an image folder and a label table
    wdir: ..
    cmd: exec sh pipeline/stage.sh digits
    deps: [outputs/code/digits.json]
    outs: [data/digits, outputs/logs/digits]
