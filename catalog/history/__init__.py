"""A workspace's one history: what file tools, commands, jobs and git tools changed, and the way back.

    store   contents, as compressed chunks by hash
    state   an entry for each path, as last seen
    log     the changes, each a list of steps from one entry to another

A file tool records its own steps (`change`). For a command, a `checkpoint` finds them by comparing the workspace with
the state. Undo, a rewind, their dry runs and the diff all compare the present with one `past`.
"""
