# The settings of the pipeline. `dvc repro` reruns the stages that a change reaches.
# A key that is left out takes its default.

seed: 0

data:
  images: data/digits/images      # a folder, read with its subfolders; or an .npy of a checkpoint's latents
  labels: data/digits/labels.csv  # a table; for one class per folder, the image folder again
  size: 32                        # side of the generated images: a power of two, 8 to 1024
  channels: auto                  # auto, 1 (greyscale) or 3 (colour)
  crop: null                      # [left, top, right, bottom] in source pixels, applied first
  fit: crop                       # how non-square images become square: crop or pad
  held_out: 0.1                   # share of the images kept out of training
  group: null                     # regex on the relative path; images with the same first group stay on one side

# What the table's columns mean. `lcg inspect` shows the result before any training.
labels:
  columns: null       # the columns to use; null takes every one that looks like an attribute
  ignore: []          # columns to leave out
  rename: {}          # {Eyeglasses: glasses}
  kinds: {}           # {rating: continuous}: binary, categorical or continuous, where the guess is wrong
  positive: {}        # {blond: [Blond, Golden]}: makes a column binary, with these classes as yes
  negative: {}        # {glasses: [NoGlasses]}: makes a column binary, with these classes as no
  min_examples: null  # images that a class needs; null is 2 to 20, by the size of the table
  file_column: null   # the column that names the images; null finds it
  sheet: null         # the sheet of a workbook; null takes the longest
  encoding: utf-8     # of a text table: cp1252 for Excel's plain CSV, utf-16 for its Unicode Text
  decimal: null       # "." or ","; needed only where 1,234 could be either

# Where the work runs. A change here reruns nothing.
cluster:
  workers: auto  # training processes; auto is one per GPU, or two on CPUs
  address: null  # a running Ray cluster; with null and no RAY_ADDRESS, a private local one starts

# An encoder and a StyleGAN2 synthesis network, trained together. Given a StyleGAN2 checkpoint, only an encoder is
# trained, without latent_dim, focus or adversarial. Given a Diffusion Autoencoder, nothing is.
generator:
  checkpoint: null          # a pretrained generator, which then decides data.size and data.channels
  steps: 4400
  batch_size: 64            # over all workers
  learning_rate: 0.003
  latent_dim: 28
  width: 16                 # channels at full size; they double at each halving,
  max_width: 64             # up to this
  jitter: 0.08              # how far training images are moved, stretched and tinted
  mirror: false             # whether a mirrored image is as good as the original
  focus: 0.0                # above 0, errors count for more in the middle of the picture
  perceptual_network: null  # a ResNet-18: a safetensors file, or a Hugging Face name such as timm/resnet18.a1_in1k
  perceptual: 1.0           # weight of the loss in that network's features
  adversarial: 0.0          # weight of the adversarial loss

# Where the latents come from. Only a StyleGAN2 checkpoint has a choice.
encode:
  route: auto      # sample: label the generator's samples with an image model; invert: encode the images
  refine_steps: 0  # with invert, steps of optimisation on each image's latent
  samples: 100000  # with sample, latents drawn for the prior,
  labelled: 20000  # and how many of them are decoded and labelled

# The latent diffusion model.
prior:
  steps: 2500
  batch_size: 512
  learning_rate: 0.003
  width: 192
  depth: 3
  anchors: 65536  # samples of the prior kept in the bundle, from which guided sampling starts

# One for each attribute: linear, or an MLP of this width where that does better on held-out images.
classifiers:
  steps: 1500
  width: 160

# The image model that scores the results. It guides nothing.
judge:
  steps: 1500
  width: 16
  jitter: 0.0  # stretching and tinting, for labels that they leave true; small shifts are always used

evaluate:
  queries: 6       # random three-term queries, half of them with a negation
  samples: 150     # images for each query, method and scale
  rarest: 0.005    # a query must hold for this share of the prior, so that the oracle can find enough
  edits: 100       # held-out images to edit
  sequence: null   # the attributes to edit in turn; with null, three, continuous ones first
  ddim_steps: 50   # for lcg-diffusion
  features: judge  # for distances and recall: judge, dinov2 or an .onnx file
  identity: judge  # for identity distance: the same choices
