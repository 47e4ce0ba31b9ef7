from relgate import sessions

sessions.register(__file__)
