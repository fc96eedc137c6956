import resource

from serving import answer, load

resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
sessions = [load() for _ in range(100)]
print([answer(session, number) for number, session in enumerate(sessions)])
