description: >
  One start from the cold hdd on every kind of machine: a Debian VM, a Redis container, and that
  container inside that VM.
repeats: 1
matrix:
  policy: [plain, yolofs]
cases:
  - {machine: [qemu, libvirt], image: debian, cache: [none, writeback]}
  - {machine: nested, image: redis, cache: [none, writeback]}
  - {machine: [oci, containerd, docker, podman], image: redis}
