"""Another program that takes a card's memory after the plan is made: systemd starts it just before the server."""

UNIT = """\
[Unit]
Before=gpurig-sandbox@main-0.service

[Service]
Type=notify
NotifyAccess=all
# A simulated card counts only the memory of processes that the server's sandbox lets it see.
User=gpurig
ExecStart=python3 /srv/hog.py

[Install]
WantedBy=gpurig-sandbox@main-0.service
"""
_STAY = """
import os, signal, socket
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"READY=1", os.environ["NOTIFY_SOCKET"])
signal.pause()
"""


def plant(rig, taking):
    """`taking` is the Python that takes the memory."""
    rig.run("cat >/srv/hog.py && chmod a+r /srv/hog.py", stdin=taking + _STAY)
    rig.run("cat >/etc/systemd/system/hog.service && systemctl enable hog", stdin=UNIT)


def remove(rig):
    rig.run("systemctl disable --now hog")
