"""`python -m discoverd.demo.traffic GRPC_ADDRESS...` prints which versions answer its requests."""

import sys
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection

from discoverd.client import Client

REQUESTS = 200  # through each sidecar


def main(sidecars: list[str]) -> None:
    answers: Counter[str] = Counter()
    for sidecar in sidecars:
        with Client(sidecar) as client:
            view = client.view("web")
            for _ in range(REQUESTS):
                with closing(HTTPConnection(view.pick(), timeout=10)) as connection:
                    connection.request("GET", "/")
                    answers[connection.getresponse().read().decode().strip()] += 1
    shares = (f"{name} got {n / answers.total():.0%}" for name, n in sorted(answers.items()))
    sys.stdout.write(f"Of {answers.total()} requests, {', '.join(shares)}.\n")


if __name__ == "__main__":
    main(sys.argv[1:])
