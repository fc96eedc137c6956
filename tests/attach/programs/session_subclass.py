import gc
import inspect

import onnxruntime
from serving import answer, load


class Session(onnxruntime.InferenceSession):
    def __init__(self, *arguments, **named):
        print("made")
        super().__init__(*arguments, **named)

    def run(self, *arguments):
        print("run")
        return super().run(*arguments)

    def __del__(self):
        print("deleted")


gc.disable()
for _ in range(2):
    session = load(kind=Session)
    print(answer(session, 0), answer(session, 1), sorted(vars(session)))
    print(session.get_session_options().enable_profiling, repr(session.end_profiling()))
    del session
    print("after the last reference")
print(inspect.signature(onnxruntime.InferenceSession.run))
