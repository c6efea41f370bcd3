/* QEMU's mps2-an386, with room for the f32 keyword model and its gradients. */
MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 4M
  RAM   : ORIGIN = 0x20000000, LENGTH = 4M
}
