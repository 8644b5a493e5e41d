NEVER_RUN = {}


def is_listed(call, what, how):
    return False
