"""Ways of starting the hosts of a job. `base` has the Protocol, and `choice` picks one."""
