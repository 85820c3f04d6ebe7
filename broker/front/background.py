"""A `stockade stdio` of the first release runs this to start a daemon, also when it has outlived an upgrade."""

from broker.daemon.background import main

if __name__ == "__main__":
    main()
