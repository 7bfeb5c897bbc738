# The settings of the pipeline. `dvc repro` reruns the stages that a change reaches.
# A key that is left out takes its default.

seed: 0

data:
  images: data/digits/images      # a folder, read with its subfolders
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

generator:
  checkpoint: null
  steps: 1000

prior:
  steps: 2000

classifiers:
  steps: 300

judge:
  steps: 500

evaluate:
  steps: 20
