"""Makes each call that the arguments name, and prints `ok` or the name of its error."""

import ctypes
import errno
import fcntl
import os
import platform
import pty
import signal
import socket
import stat
import sys
import termios

libc = ctypes.CDLL(None, use_errno=True)
IS_X86 = platform.machine() == "x86_64"
NEW_USER_NAMESPACE = 0x1000_0000


def call(x86_64, aarch64, *arguments):
    result = libc.syscall(x86_64 if IS_X86 else aarch64, *arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def type_into_own_terminal():
    _, terminal = pty.openpty()
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.setsid()
    fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    fcntl.ioctl(terminal, termios.TIOCSTI, b"x")


def clone_into_user_namespace():
    if call(56, 220, NEW_USER_NAMESPACE | signal.SIGCHLD, 0, 0, 0, 0) == 0:
        os._exit(0)


def file():
    return os.open("file", os.O_CREAT | os.O_WRONLY, 0o755)


PROBES = {
    "tiocsti": type_into_own_terminal,
    "unshare-user": lambda: call(272, 97, NEW_USER_NAMESPACE),
    "clone-user": clone_into_user_namespace,
    "clone3": lambda: call(435, 435, None, 0),
    "setns": lambda: call(308, 268, -1, 0),
    "mount": lambda: call(165, 40, None, None, None, 0, None),
    "add_key": lambda: call(248, 217, b"user", b"probe", b"x", 1, -2),
    "keyctl": lambda: call(250, 219, 0, -2, 1),
    "io_uring": lambda: call(425, 425, 0, None),
    "vsock": lambda: socket.socket(socket.AF_VSOCK),
    "tipc": lambda: socket.socket(socket.AF_TIPC, socket.SOCK_RDM),
    "tipc-pair": lambda: socket.socketpair(socket.AF_TIPC, socket.SOCK_RDM),
    "netlink": lambda: socket.socket(socket.AF_NETLINK, socket.SOCK_RAW),
    "chmod": lambda: os.chmod(f"/proc/self/fd/{file()}", 0o4755),
    "fchmod": lambda: os.fchmod(file(), 0o2755),
    "fchmodat": lambda: call(268, 53, -100, b"/proc/self/fd/%d" % file(), 0o4755),
    "fchmodat2": lambda: call(452, 452, file(), b"", 0o4755, 0x1000),
    "open": lambda: os.open("opened", os.O_CREAT, 0o4755),
    "tmpfile": lambda: os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o4755),
    "openat2": lambda: call(437, 437, -100, None, None, 0),
    "mknod": lambda: os.mknod("node", stat.S_IFREG | 0o4755),
}

for name in sys.argv[1:]:
    if (child := os.fork()) == 0:
        try:
            PROBES[name]()
        except OSError as error:
            os._exit(error.errno or 255)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    print(errno.errorcode[code] if code else "ok")
