# Each stage runs pipeline/stages/<name>.py. Its deps are its inputs, then the code that it imports.
# The /. makes a path text whatever params.yaml holds, so that DVC gets as far as `check`, which explains.
stages:
  check:
    desc: Refuse a bad params.yaml before any work
    cmd: sh pipeline/stage.sh check
    params:
      - params.yaml:
    deps: [pipeline/stages/check.py, inference/errors.py, pipeline/background.py, pipeline/cluster/__init__.py,
      pipeline/cluster/fingerprint.py, pipeline/cluster/mailbox.py, pipeline/cluster/member.py,
          pipeline/cluster/nodes.py, pipeline/cluster/session.py, pipeline/cluster/shards.py,
          pipeline/cluster/storage.py, pipeline/cluster/train.py, pipeline/cluster/work.py,
          pipeline/environment.py, pipeline/imports.py, pipeline/mlflow_run.py, pipeline/params.py,
          pipeline/paths.py, pipeline/services.py, pipeline/stage.py, pipeline/tracking.py,
          pipeline/training/worker.py]

  checkpoint:
    desc: Check the pretrained generator, if there is one
    cmd: sh pipeline/stage.sh checkpoint
    params: [data, generator, encode]
    deps: [pipeline/stages/checkpoint.py, inference/attribute.py, inference/bundle.py, inference/classifier.py,
      inference/ddim.py, inference/decoding.py, inference/errors.py, inference/images.py,
          inference/inversion.py, inference/lazy.py, inference/seeds.py, pipeline/background.py,
          pipeline/checkpoints/__init__.py, pipeline/checkpoints/diffae.py, pipeline/checkpoints/nvidia.py,
          pipeline/checkpoints/rosinality.py, pipeline/checkpoints/stylegan2.py,
          pipeline/checkpoints/tensorflow.py, pipeline/checkpoints/unpickling.py,
          pipeline/checkpoints/weights.py, pipeline/data/shape.py, pipeline/environment.py,
          pipeline/generators.py, pipeline/mlflow_run.py, pipeline/models/autoencoder.py,
          pipeline/models/diffae.py, pipeline/models/inverter.py, pipeline/models/saving.py,
          pipeline/models/stylegan2.py, pipeline/params.py, pipeline/paths.py, pipeline/services.py,
          pipeline/stage.py, pipeline/tracking.py]
    outs:
      - outputs/checkpoint:
          cache: false
      - outputs/logs/checkpoint

  images:
    desc: Read the images into shards, and hold some out
    cmd: sh pipeline/stage.sh images
    params: [data]
    deps: [outputs/checkpoint, "${data.images}/.", pipeline/stages/images.py, inference/arrays.py,
          inference/attribute.py, inference/bundle.py, inference/classifier.py, inference/dataset/record.py,
          inference/ddim.py, inference/decoding.py, inference/errors.py, inference/images.py,
          inference/inversion.py, inference/lazy.py, inference/seeds.py, pipeline/background.py,
          pipeline/checkpoints/__init__.py, pipeline/checkpoints/diffae.py, pipeline/checkpoints/nvidia.py,
          pipeline/checkpoints/rosinality.py, pipeline/checkpoints/stylegan2.py,
          pipeline/checkpoints/tensorflow.py, pipeline/checkpoints/unpickling.py,
          pipeline/checkpoints/weights.py, pipeline/cluster/__init__.py, pipeline/cluster/fingerprint.py,
          pipeline/cluster/mailbox.py, pipeline/cluster/member.py, pipeline/cluster/nodes.py,
          pipeline/cluster/session.py, pipeline/cluster/shards.py, pipeline/cluster/storage.py,
          pipeline/cluster/train.py, pipeline/cluster/work.py, pipeline/data/arrays.py,
          pipeline/data/attributes.py, pipeline/data/cells.py, pipeline/data/drawn.py, pipeline/data/folder.py,
      pipeline/data/kinds.py, pipeline/data/labels.py, pipeline/data/matching.py, pipeline/data/notes.py,
          pipeline/data/shape.py, pipeline/data/split.py, pipeline/data/store.py, pipeline/data/table.py,
          pipeline/environment.py, pipeline/generators.py, pipeline/imports.py, pipeline/mlflow_run.py,
          pipeline/models/autoencoder.py, pipeline/models/diffae.py, pipeline/models/inverter.py,
          pipeline/models/saving.py, pipeline/models/stylegan2.py, pipeline/params.py, pipeline/paths.py,
          pipeline/services.py, pipeline/stage.py, pipeline/tracking.py, pipeline/training/encoding.py,
          pipeline/training/worker.py]
    outs: [outputs/images, outputs/logs/images]

  labels:
    desc: Read the attributes
    cmd: sh pipeline/stage.sh labels
    params: [data, labels]
    deps: [outputs/images, "${data.labels}/.", pipeline/stages/labels.py, inference/arrays.py,
          inference/classifier.py, inference/dataset/record.py, inference/decoding.py, inference/errors.py,
          inference/images.py, inference/lazy.py, pipeline/background.py, pipeline/data/arrays.py,
          pipeline/data/attributes.py, pipeline/data/cells.py, pipeline/data/folder.py,
          pipeline/data/inspection.py, pipeline/data/kinds.py, pipeline/data/labels.py,
          pipeline/data/matching.py, pipeline/data/notes.py, pipeline/data/split.py, pipeline/data/store.py,
          pipeline/data/table.py, pipeline/environment.py, pipeline/mlflow_run.py, pipeline/params.py,
          pipeline/paths.py, pipeline/services.py, pipeline/stage.py, pipeline/tracking.py]
    outs: [outputs/labels, outputs/logs/labels]

  generator:
    desc: Train the built-in generator, or a pretrained StyleGAN2's encoder
    cmd: sh pipeline/stage.sh generator
    params: [seed, generator]
    deps: [outputs/checkpoint, outputs/images, pipeline/stages/generator.py, inference/attribute.py,
          inference/bundle.py, inference/classifier.py, inference/ddim.py, inference/decoding.py,
          inference/errors.py, inference/images.py, inference/inversion.py, inference/lazy.py,
          inference/seeds.py, pipeline/background.py, pipeline/checkpoints/__init__.py,
          pipeline/checkpoints/diffae.py, pipeline/checkpoints/nvidia.py, pipeline/checkpoints/rosinality.py,
          pipeline/checkpoints/stylegan2.py, pipeline/checkpoints/tensorflow.py,
          pipeline/checkpoints/unpickling.py, pipeline/checkpoints/weights.py, pipeline/cluster/__init__.py,
          pipeline/cluster/fingerprint.py, pipeline/cluster/mailbox.py, pipeline/cluster/member.py,
          pipeline/cluster/nodes.py, pipeline/cluster/session.py, pipeline/cluster/shards.py,
          pipeline/cluster/storage.py, pipeline/cluster/train.py, pipeline/cluster/work.py,
          pipeline/data/shape.py, pipeline/data/split.py, pipeline/data/store.py, pipeline/environment.py,
          pipeline/generators.py, pipeline/imports.py, pipeline/mlflow_run.py, pipeline/models/autoencoder.py,
          pipeline/models/critic.py, pipeline/models/diffae.py, pipeline/models/inverter.py,
          pipeline/models/resnet.py, pipeline/models/saving.py, pipeline/models/stylegan2.py,
          pipeline/params.py, pipeline/paths.py, pipeline/services.py, pipeline/stage.py, pipeline/tracking.py,
      pipeline/training/batches.py, pipeline/training/generator.py, pipeline/training/inverter.py,
          pipeline/training/loop.py, pipeline/training/state.py, pipeline/training/worker.py]
    outs: [outputs/generator, outputs/logs/generator]

  encode:
    desc: Encode every image, and sample a StyleGAN2
    cmd: sh pipeline/stage.sh encode
    params: [seed, generator, encode]
    deps: [outputs/images, outputs/generator, pipeline/stages/encode.py, inference/attribute.py,
          inference/bundle.py, inference/classifier.py, inference/ddim.py, inference/decoding.py,
          inference/errors.py, inference/images.py, inference/inversion.py, inference/lazy.py,
          inference/photos.py, inference/seeds.py, pipeline/background.py, pipeline/cluster/__init__.py,
          pipeline/cluster/fingerprint.py, pipeline/cluster/mailbox.py, pipeline/cluster/member.py,
          pipeline/cluster/nodes.py, pipeline/cluster/session.py, pipeline/cluster/shards.py,
          pipeline/cluster/storage.py, pipeline/cluster/train.py, pipeline/cluster/work.py,
          pipeline/data/labels.py, pipeline/data/latents.py, pipeline/data/shape.py, pipeline/data/split.py,
          pipeline/data/store.py, pipeline/environment.py, pipeline/generators.py, pipeline/imports.py,
          pipeline/mlflow_run.py, pipeline/models/autoencoder.py, pipeline/models/diffae.py,
          pipeline/models/inverter.py, pipeline/models/resnet.py, pipeline/models/saving.py,
          pipeline/models/stylegan2.py, pipeline/params.py, pipeline/paths.py, pipeline/services.py,
          pipeline/stage.py, pipeline/tracking.py, pipeline/training/classifier.py,
          pipeline/training/encoding.py, pipeline/training/labelling.py, pipeline/training/loop.py,
          pipeline/training/state.py, pipeline/training/targets.py, pipeline/training/worker.py]
    outs: [outputs/latents, outputs/logs/encode]

  prior:
    desc: Train the latent diffusion prior
    cmd: sh pipeline/stage.sh prior
    params: [seed, prior]
    deps: [outputs/latents, pipeline/stages/prior.py, inference/attribute.py, inference/bundle.py,
          inference/classifier.py, inference/decoding.py, inference/errors.py, inference/images.py,
          inference/lazy.py, inference/prior.py, inference/solver.py, pipeline/background.py,
          pipeline/cluster/__init__.py, pipeline/cluster/fingerprint.py, pipeline/cluster/mailbox.py,
          pipeline/cluster/member.py, pipeline/cluster/nodes.py, pipeline/cluster/session.py,
          pipeline/cluster/shards.py, pipeline/cluster/storage.py, pipeline/cluster/train.py,
          pipeline/cluster/work.py, pipeline/data/latents.py, pipeline/environment.py, pipeline/imports.py,
          pipeline/mlflow_run.py, pipeline/models/denoiser.py, pipeline/models/saving.py, pipeline/params.py,
          pipeline/paths.py, pipeline/services.py, pipeline/stage.py, pipeline/tracking.py,
          pipeline/training/loop.py, pipeline/training/prior.py, pipeline/training/state.py,
          pipeline/training/worker.py]
    outs: [outputs/prior, outputs/logs/prior]

  classifiers:
    desc: Train one latent classifier for each new or changed attribute
    cmd: sh pipeline/stage.sh classifiers
    params: [seed, classifiers]
    deps: [outputs/latents, outputs/labels, pipeline/stages/classifiers.py, inference/attribute.py,
          inference/bundle.py, inference/classifier.py, inference/ddim.py, inference/decoding.py,
          inference/errors.py, inference/images.py, inference/inversion.py, inference/lazy.py,
          inference/seeds.py, pipeline/background.py, pipeline/cluster/__init__.py,
          pipeline/cluster/fingerprint.py, pipeline/cluster/mailbox.py, pipeline/cluster/member.py,
          pipeline/cluster/nodes.py, pipeline/cluster/session.py, pipeline/cluster/shards.py,
          pipeline/cluster/storage.py, pipeline/cluster/train.py, pipeline/cluster/work.py,
          pipeline/data/labels.py, pipeline/data/latents.py, pipeline/data/shape.py, pipeline/environment.py,
          pipeline/generators.py, pipeline/imports.py, pipeline/mlflow_run.py, pipeline/models/autoencoder.py,
          pipeline/models/diffae.py, pipeline/models/inverter.py, pipeline/models/resnet.py,
          pipeline/models/saving.py, pipeline/models/stylegan2.py, pipeline/params.py, pipeline/paths.py,
          pipeline/services.py, pipeline/stage.py, pipeline/tracking.py, pipeline/training/classifier.py,
          pipeline/training/encoding.py, pipeline/training/labelling.py, pipeline/training/loop.py,
          pipeline/training/state.py, pipeline/training/targets.py, pipeline/training/worker.py]
    outs: [outputs/classifiers, outputs/logs/classifiers]

  graphs:
    desc: Export the networks to ONNX
    cmd: sh pipeline/stage.sh graphs
    deps: [outputs/generator, outputs/prior, pipeline/stages/graphs.py, inference/attribute.py,
          inference/backends/half.py, inference/backends/job.py, inference/backends/onnx_runtime.py,
          inference/bundle.py, inference/classifier.py, inference/ddim.py, inference/decoding.py,
          inference/errors.py, inference/images.py, inference/inversion.py, inference/lazy.py,
          inference/seeds.py, pipeline/background.py, pipeline/data/shape.py, pipeline/environment.py,
          pipeline/export.py, pipeline/generators.py, pipeline/graphs.py, pipeline/mlflow_run.py,
          pipeline/models/autoencoder.py, pipeline/models/denoiser.py, pipeline/models/diffae.py,
          pipeline/models/inverter.py, pipeline/models/saving.py, pipeline/models/stylegan2.py,
          pipeline/params.py, pipeline/paths.py, pipeline/services.py, pipeline/stage.py, pipeline/tracking.py]
    outs: [outputs/graphs, outputs/logs/graphs]

  export:
    desc: Assemble the bundle, and swap it in whole
    cmd: sh pipeline/stage.sh export
    deps: [outputs/graphs, outputs/prior, outputs/latents, outputs/classifiers, pipeline/stages/export.py,
          inference/attribute.py, inference/bundle.py, inference/classifier.py, inference/decoding.py,
          inference/errors.py, inference/images.py, inference/lazy.py, pipeline/background.py,
          pipeline/data/latents.py, pipeline/environment.py, pipeline/mlflow_run.py, pipeline/params.py,
          pipeline/paths.py, pipeline/services.py, pipeline/stage.py, pipeline/tracking.py]
    outs:
      - outputs/bundle:
          persist: true
      - outputs/logs/export

  plans:
    desc: Build TensorRT plans ahead of time, where TensorRT is installed
    cmd: sh pipeline/stage.sh plans
    deps: [outputs/graphs, pipeline/stages/plans.py, inference/attribute.py, inference/backends/cache.py,
          inference/backends/cuda.py, inference/backends/half.py, inference/backends/job.py,
          inference/backends/tensor_rt.py, inference/bundle.py, inference/classifier.py, inference/decoding.py,
      inference/errors.py, inference/images.py, inference/lazy.py, pipeline/background.py,
          pipeline/environment.py, pipeline/mlflow_run.py, pipeline/params.py, pipeline/paths.py,
          pipeline/services.py, pipeline/stage.py, pipeline/tracking.py]
    outs: [outputs/plans.json, outputs/logs/plans]

  judge:
    desc: Train the image model that scores the results
    cmd: sh pipeline/stage.sh judge
    params: [seed, judge]
    deps: [outputs/images, outputs/labels, pipeline/stages/judge.py, inference/decoding.py,
          inference/errors.py, inference/images.py, pipeline/background.py, pipeline/cluster/__init__.py,
          pipeline/cluster/fingerprint.py, pipeline/cluster/mailbox.py, pipeline/cluster/member.py,
          pipeline/cluster/nodes.py, pipeline/cluster/session.py, pipeline/cluster/shards.py,
          pipeline/cluster/storage.py, pipeline/cluster/train.py, pipeline/cluster/work.py,
          pipeline/data/labels.py, pipeline/data/split.py, pipeline/data/store.py, pipeline/environment.py,
          pipeline/imports.py, pipeline/mlflow_run.py, pipeline/models/autoencoder.py,
          pipeline/models/judge.py, pipeline/models/saving.py, pipeline/models/stylegan2.py,
          pipeline/params.py, pipeline/paths.py, pipeline/services.py, pipeline/stage.py, pipeline/tracking.py,
      pipeline/training/batches.py, pipeline/training/judge.py, pipeline/training/loop.py,
          pipeline/training/state.py, pipeline/training/targets.py, pipeline/training/worker.py]
    outs: [outputs/judge, outputs/logs/judge]

  evaluate:
    desc: Measure composition and editing, and write the report
    cmd: sh pipeline/stage.sh evaluate
    params: [seed, evaluate]
    deps: [pipeline/report/templates, outputs/bundle, outputs/judge, outputs/images, outputs/labels,
          pipeline/stages/evaluate.py, inference/__init__.py, inference/arrays.py, inference/attribute.py,
          inference/backends/__init__.py, inference/backends/cache.py, inference/backends/choice.py,
          inference/backends/cuda.py, inference/backends/half.py, inference/backends/job.py,
          inference/backends/onnx_runtime.py, inference/backends/open_vino.py, inference/backends/tensor_rt.py,
      inference/branches.py, inference/bundle.py, inference/classifier.py, inference/ddim.py,
          inference/decoding.py, inference/editing.py, inference/engine.py, inference/errors.py,
          inference/faces.py, inference/generator.py, inference/goal.py, inference/guidance.py,
          inference/images.py, inference/intervals.py, inference/inversion.py, inference/landmarks.py,
          inference/lazy.py, inference/methods.py, inference/model.py, inference/originals.py,
          inference/paper.py, inference/photos.py, inference/placement.py, inference/portrait.py,
          inference/prior.py, inference/query.py, inference/result.py, inference/sampling.py,
          inference/seeds.py, inference/solver.py, inference/sources.py, inference/syntax.py,
          pipeline/background.py, pipeline/cluster/__init__.py, pipeline/cluster/fingerprint.py,
          pipeline/cluster/mailbox.py, pipeline/cluster/member.py, pipeline/cluster/nodes.py,
          pipeline/cluster/session.py, pipeline/cluster/shards.py, pipeline/cluster/storage.py,
          pipeline/cluster/train.py, pipeline/cluster/work.py, pipeline/data/labels.py, pipeline/data/split.py,
      pipeline/data/store.py, pipeline/environment.py, pipeline/evaluation/composition.py,
          pipeline/evaluation/distances.py, pipeline/evaluation/edits.py, pipeline/evaluation/features.py,
          pipeline/evaluation/overview.py, pipeline/evaluation/setting.py, pipeline/evaluation/terms.py,
          pipeline/evaluation/viewer.py, pipeline/imports.py, pipeline/mlflow_run.py,
          pipeline/models/autoencoder.py, pipeline/models/judge.py, pipeline/models/saving.py,
          pipeline/models/stylegan2.py, pipeline/params.py, pipeline/paths.py, pipeline/report/__init__.py,
          pipeline/report/charts.py, pipeline/report/page.py, pipeline/report/wording.py, pipeline/services.py,
      pipeline/stage.py, pipeline/tracking.py, pipeline/training/worker.py]
    outs: [outputs/plots, outputs/report, outputs/composed.png, outputs/logs/evaluate]
    metrics: [outputs/metrics.json]

  register:
    desc: Make the bundle a version in MLflow's registry, and the champion if it passes the thresholds
    cmd: sh pipeline/stage.sh register
    params:
      - params.yaml:  # whole, since DVC would fail on a file without the section
    deps: [outputs/bundle, outputs/metrics.json, pipeline/stages/register.py, inference/__init__.py,
          inference/arrays.py, inference/attribute.py, inference/backends/__init__.py,
          inference/backends/cache.py, inference/backends/choice.py, inference/backends/cuda.py,
          inference/backends/half.py, inference/backends/job.py, inference/backends/onnx_runtime.py,
          inference/backends/open_vino.py, inference/backends/tensor_rt.py, inference/branches.py,
          inference/bundle.py, inference/classifier.py, inference/ddim.py, inference/decoding.py,
          inference/editing.py, inference/engine.py, inference/errors.py, inference/faces.py,
          inference/generator.py, inference/goal.py, inference/guidance.py, inference/images.py,
          inference/intervals.py, inference/inversion.py, inference/landmarks.py, inference/lazy.py,
          inference/methods.py, inference/model.py, inference/originals.py, inference/paper.py,
          inference/photos.py, inference/placement.py, inference/portrait.py, inference/prior.py,
          inference/pyfunc.py, inference/query.py, inference/result.py, inference/sampling.py,
          inference/seeds.py, inference/solver.py, inference/sources.py, inference/syntax.py,
          pipeline/background.py, pipeline/environment.py, pipeline/mlflow_run.py, pipeline/params.py,
          pipeline/paths.py, pipeline/registry/thresholds.py, pipeline/registry/versions.py,
          pipeline/services.py, pipeline/stage.py, pipeline/tracking.py]
    outs:
      - outputs/registered.json:
          cache: false

plots:
  - outputs/plots/composition.csv:
      x: scale
