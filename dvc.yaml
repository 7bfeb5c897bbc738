# Each stage runs pipeline/stages/<name>.py. Its deps are its inputs, then the code that it imports.
# The /. makes a path text whatever params.yaml holds, so that DVC gets as far as `check`, which explains.
stages:
  check:
    desc: Refuse a bad params.yaml before any work
    cmd: sh pipeline/stage.sh check
    params:
      - params.yaml:
    deps: [pipeline/stages/check.py, inference/errors.py, pipeline/environment.py, pipeline/mlflow_run.py,
          pipeline/params.py, pipeline/paths.py, pipeline/stage.py, pipeline/tracking.py]

  images:
    desc: Read the images into shards, and hold some out
    cmd: sh pipeline/stage.sh images
    params: [data]
    deps: ["${data.images}/.", pipeline/stages/images.py, inference/decoding.py, inference/errors.py,
          inference/images.py, pipeline/data/folder.py, pipeline/data/split.py, pipeline/data/store.py,
          pipeline/environment.py, pipeline/mlflow_run.py, pipeline/params.py, pipeline/paths.py,
          pipeline/stage.py, pipeline/tracking.py]
    outs: [outputs/images, outputs/logs/images]

  labels:
    desc: Read the attributes
    cmd: sh pipeline/stage.sh labels
    params: [data, labels]
    deps: [outputs/images, "${data.labels}/.", pipeline/stages/labels.py, inference/decoding.py,
          inference/errors.py, inference/images.py, pipeline/data/attributes.py, pipeline/data/cells.py,
          pipeline/data/folder.py, pipeline/data/inspection.py, pipeline/data/kinds.py,
          pipeline/data/labels.py, pipeline/data/matching.py, pipeline/data/notes.py, pipeline/data/split.py,
          pipeline/data/store.py, pipeline/data/table.py, pipeline/environment.py, pipeline/mlflow_run.py,
          pipeline/params.py, pipeline/paths.py, pipeline/stage.py, pipeline/tracking.py]
    outs: [outputs/labels, outputs/logs/labels]

  generator:
    desc: Train the encoder and the synthesis network
    cmd: sh pipeline/stage.sh generator
    params: [seed, generator]
    deps: [outputs/images, pipeline/stages/generator.py]
    outs: [outputs/generator, outputs/logs/generator]

  encode:
    desc: Encode every image
    cmd: sh pipeline/stage.sh encode
    deps: [outputs/images, outputs/generator, pipeline/stages/encode.py]
    outs: [outputs/latents, outputs/logs/encode]

  prior:
    desc: Train the latent diffusion prior
    cmd: sh pipeline/stage.sh prior
    params: [seed, prior]
    deps: [outputs/latents, pipeline/stages/prior.py]
    outs: [outputs/prior, outputs/logs/prior]

  classifiers:
    desc: Train one latent classifier for each new or changed attribute
    cmd: sh pipeline/stage.sh classifiers
    params: [seed, classifiers]
    deps: [outputs/latents, outputs/labels, pipeline/stages/classifiers.py]
    outs: [outputs/classifiers, outputs/logs/classifiers]

  graphs:
    desc: Export the networks to ONNX
    cmd: sh pipeline/stage.sh graphs
    deps: [outputs/generator, outputs/prior, pipeline/stages/graphs.py]
    outs: [outputs/graphs, outputs/logs/graphs]

  export:
    desc: Assemble the bundle, and swap it in whole
    cmd: sh pipeline/stage.sh export
    deps: [outputs/graphs, outputs/prior, outputs/latents, outputs/classifiers, pipeline/stages/export.py]
    outs:
      - outputs/bundle:
          persist: true
      - outputs/logs/export

  judge:
    desc: Train the image model that scores the results
    cmd: sh pipeline/stage.sh judge
    params: [seed, judge]
    deps: [outputs/images, outputs/labels, pipeline/stages/judge.py]
    outs: [outputs/judge, outputs/logs/judge]

  evaluate:
    desc: Measure composition and editing, and write the report
    cmd: sh pipeline/stage.sh evaluate
    params: [seed, evaluate]
    deps: [outputs/bundle, outputs/judge, outputs/images, outputs/labels, pipeline/stages/evaluate.py]
    outs: [outputs/plots, outputs/report, outputs/composed.png, outputs/logs/evaluate]
    metrics: [outputs/metrics.json]

plots:
  - outputs/plots/composition.csv:
      x: scale
