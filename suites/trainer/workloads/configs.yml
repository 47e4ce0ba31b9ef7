resnet8_test:
  model_name: cifar_resnet8
  dataset: cifar10
  micro_batch_size: 8
  validation: false

# This preset has 4 replicas of 4 stages, so it uses 16 logical devices.
resnet50_16ipus_16k_bn_pipeline:
  model_name: resnet50
  dataset: imagenet
  precision: "16.32"
  num_epochs: 90
  micro_batch_size: 16
  num_replicas: 4
  global_batch_size: 16384
  pipeline_splits: [conv2_block3_1_conv, conv3_block4_1_conv, conv5_block1_1_conv]
  recomputation: true
  accelerator_side_preprocess: true
  eight_bit_transfer: true
  available_memory_proportion: [15]
  label_smoothing: 0.1
  norm_layer: {name: batch_norm, momentum: 0.97}
  lr_schedule: cosine
  lr_schedule_params: {initial_learning_rate: 0.00025, epochs_to_total_decay: 85}
  lr_warmup_params: {warmup_mode: shift, warmup_epochs: 5}
  lr_staircase: true
