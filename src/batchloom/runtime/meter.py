"""Where the time of a pass goes."""


class Meter:
    pass
