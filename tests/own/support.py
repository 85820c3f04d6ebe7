WAIT = "import os, time\nopen('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)\n"
"""Python that says it has started, and waits until the test lets it go on."""
