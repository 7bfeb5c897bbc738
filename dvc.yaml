# Each stage runs pipeline/stages/<name>.py. In outputs/code/<name>.json, `check` keeps the checksums of the code that
# the stage imports, so a change of code reruns the stages that it reaches and no others.
# Without `exec`, some shells stay between DVC and the stage, which then cannot tell DVC's Python or its death.
# The /. makes a path text whatever params.yaml holds, so that DVC gets as far as `check`, which explains.
stages:
  check:
    desc: Refuse a bad params.yaml before any work, and note the code of each stage
    cmd: exec sh pipeline/stage.sh check
    params:
      - params.yaml:
    deps: [pipeline, inference]
    outs: [outputs/code]

  checkpoint:
    desc: Check the pretrained generator, if there is one
    cmd: exec sh pipeline/stage.sh checkpoint
    params: [data, generator, encode]
    deps: [outputs/code/checkpoint.json]
    outs:
      - outputs/checkpoint:
          cache: false
      - outputs/logs/checkpoint

  images:
    desc: Read the images into shards, and hold some out
    cmd: exec sh pipeline/stage.sh images
    params: [data]
    deps: [outputs/checkpoint, "${data.images}/.", outputs/code/images.json]
    outs: [outputs/images, outputs/logs/images]

  labels:
    desc: Read the attributes
    cmd: exec sh pipeline/stage.sh labels
    params: [data, labels]
    deps: [outputs/images, "${data.labels}/.", outputs/code/labels.json]
    outs: [outputs/labels, outputs/logs/labels]

  generator:
    desc: Train the built-in generator, or a pretrained StyleGAN2's encoder
    cmd: exec sh pipeline/stage.sh generator
    params: [seed, generator]
    deps: [outputs/checkpoint, outputs/images, outputs/code/generator.json]
    outs: [outputs/generator, outputs/logs/generator]

  encode:
    desc: Encode every image, and sample a StyleGAN2
    cmd: exec sh pipeline/stage.sh encode
    params: [seed, generator, encode]
    deps: [outputs/images, outputs/generator, outputs/code/encode.json]
    outs: [outputs/latents, outputs/logs/encode]

  prior:
    desc: Train the latent diffusion prior
    cmd: exec sh pipeline/stage.sh prior
    params: [seed, prior]
    deps: [outputs/latents, outputs/code/prior.json]
    outs: [outputs/prior, outputs/logs/prior]

  classifiers:
    desc: Train one latent classifier for each new or changed attribute
    cmd: exec sh pipeline/stage.sh classifiers
    params: [seed, classifiers]
    deps: [outputs/latents, outputs/labels, outputs/code/classifiers.json]
    outs: [outputs/classifiers, outputs/logs/classifiers]

  graphs:
    desc: Export the networks to ONNX
    cmd: exec sh pipeline/stage.sh graphs
    deps: [outputs/generator, outputs/prior, outputs/code/graphs.json]
    outs: [outputs/graphs, outputs/logs/graphs]

  export:
    desc: Assemble the bundle, and swap it in whole
    cmd: exec sh pipeline/stage.sh export
    deps: [outputs/graphs, outputs/prior, outputs/latents, outputs/classifiers, outputs/code/export.json]
    outs:
      - outputs/bundle:
          persist: true
      - outputs/logs/export

  plans:
    desc: Build TensorRT plans ahead of time, where TensorRT is installed
    cmd: exec sh pipeline/stage.sh plans
    deps: [outputs/graphs, outputs/code/plans.json]
    outs: [outputs/plans.json, outputs/logs/plans]

  judge:
    desc: Train the image model that scores the results
    cmd: exec sh pipeline/stage.sh judge
    params: [seed, judge]
    deps: [outputs/images, outputs/labels, outputs/code/judge.json]
    outs: [outputs/judge, outputs/logs/judge]

  evaluate:
    desc: Measure composition and editing, and write the report
    cmd: exec sh pipeline/stage.sh evaluate
    params: [seed, evaluate]
    deps: [outputs/bundle, outputs/judge, outputs/images, outputs/labels, outputs/code/evaluate.json,
           pipeline/report/templates]
    outs: [outputs/plots, outputs/report, outputs/composed.png, outputs/logs/evaluate]
    metrics: [outputs/metrics.json]

  register:
    desc: Make the bundle a version in MLflow's registry, and the champion if it passes the thresholds
    cmd: exec sh pipeline/stage.sh register
    params:
      - params.yaml:  # whole, since DVC would fail on a file without the section
    deps: [outputs/bundle, outputs/metrics.json, outputs/code/register.json]
    outs:
      - outputs/registered.json:
          cache: false

plots:
  - outputs/plots/composition.csv:
      x: scale
