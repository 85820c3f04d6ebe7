"""The path of a call: admission, approval, execution, reply and record. Start reading at `pipeline`."""
