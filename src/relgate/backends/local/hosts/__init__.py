"""The hosts that jobs run on.

`base` defines the `Hosts` protocol, which `namespaces`, `processes` and `containers` implement.
`cluster` chooses among them and runs a job's hosts. Nothing here knows about the SageMaker API.
"""
