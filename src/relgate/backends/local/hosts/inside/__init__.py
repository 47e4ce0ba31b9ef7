"""The scripts that run when a host starts. They must start quickly, and import only the standard library.

`guard` runs in the job's Python, which may be as old as 3.8. The others run in the driver's Python.
"""
