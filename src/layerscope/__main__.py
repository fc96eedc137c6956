"""The entry point of the `layerscope` command."""

import signal


def start() -> None:
    # Until the command line is loaded there is nothing to tidy, so Ctrl-C can end us without a traceback.
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from layerscope.cli import main

    signal.signal(signal.SIGINT, handler)
    main(prog_name="layerscope")


if __name__ == "__main__":
    start()
