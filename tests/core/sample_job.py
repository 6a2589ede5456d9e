"""A job file that uses most of the format."""

JOB = """\
name: credit-${params.rounds}
parties: {guest: 007, host: [1.10, "${params.partner}"]}
params: {rounds: 5, partner: 010, day: 2024-01-31, code: "12"}
timeout: 2h
steps:
  read:
    uses: reader
    with: &shared {table: demo/a, y: no}
    at:
      007: {table: demo/b}
  train:
    uses: hetero_lr
    inputs: {train_data: read.data}
    with:
      <<: *shared
      max_iter: ${params.rounds}
    at: {host: {max_iter: 2, group: {a: 1, b: 2}}}
    retries: ${params.rounds}
"""
