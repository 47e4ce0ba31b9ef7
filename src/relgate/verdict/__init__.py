"""Reading evidence and deciding. Nothing here knows AWS, nox or the terminal."""
