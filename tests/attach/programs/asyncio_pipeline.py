import asyncio
import signal

from serving import answer, load

session = load()


async def consume(queue, results):
    while True:
        number = await queue.get()
        on_the_loop = number % 2
        results[number] = (
            answer(session, number) if on_the_loop else await asyncio.to_thread(answer, session, number)
        )
        queue.task_done()


async def main():
    queue, results, stopping = asyncio.Queue(4), {}, asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    consumers = [asyncio.create_task(consume(queue, results)) for _ in range(3)]
    for number in range(15):
        await queue.put(number)
    signal.raise_signal(signal.SIGTERM)
    await stopping.wait()
    for number in range(15, 30):
        await queue.put(number)
    await queue.join()
    for consumer in consumers:
        consumer.cancel()
    print(sorted(results.items()), await asyncio.gather(*consumers, return_exceptions=True))


asyncio.run(main())
