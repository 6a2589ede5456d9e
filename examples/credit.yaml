name: credit
parties: {guest: [9999], host: [10000]}
params: {rate: 0.5, rounds: 5, key_length: 2048}
steps:
  read:
    uses: reader
    with: {table: example/customers}
  prepare:
    uses: data_transform
    inputs: {data: read.data}
    with: {standardize: true}
    at: {guest: {label: defaulted}}
  align:
    uses: intersection
    inputs: {data: prepare.data}
  train:
    uses: hetero_lr
    inputs: {train_data: align.data}
    with:
      optimizer: sgd
      learning_rate: ${params.rate}
      max_iter: ${params.rounds}
      key_length: ${params.key_length}
  score:
    uses: evaluation
    inputs: {data: train.data}
