"""Command line

Whole runs of `compilectl`, from `posix_spawn` to exit, with the daemon running and every result
cached. No other program does the same, so each is set beside the least that any could take.
`status` is beside `/bin/true`. The 1,000 small C files go to one `submit`, beside `cat` of the
same files, which are in the page cache.
"""

import os
import shutil

from figures import record
from harness import BUILD, private_daemon, samples

COMPILECTL = BUILD / "bin/compilectl"
FILES = 1000


def times(count, *command):
    arguments = [str(word) for word in command]
    program = shutil.which(arguments[0])
    silent = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]

    def run():
        pid = os.posix_spawn(program, arguments, os.environ, file_actions=silent)
        assert os.waitpid(pid, 0)[1] == 0, arguments

    run()
    return samples(run, count)


def start_up():
    ours, least = times(300, COMPILECTL, "status"), times(300, "true")
    record("`compilectl status`", via="CLI", ours=ours, peer="limit: `true`", theirs=least)


def many_hits(directory):
    sources = [directory / f"k{number}.c" for number in range(FILES)]
    for number, source in enumerate(sources):
        source.write_text(f"int k{number}(int x) {{ return x + {number}; }}\n")
    ours = times(9, COMPILECTL, "submit", *sources, "--", "-c")
    least = times(9, "cat", *sources)
    record("1,000 cached files", via="CLI", ours=ours, peer="limit: `cat`", theirs=least)


def main():
    with private_daemon() as directory:
        start_up()
        many_hits(directory)


if __name__ == "__main__":
    main()
