/* Passes an open file to another process, over a Unix socket, along with one byte. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Sets errno if it fails. */
bool descriptor_send(int socket, int file);
/* Reads up to `n_bytes`, at most 64, and returns as recvmsg() does. `*filep` is -1 if no file came, also for
 * want of a free descriptor. */
int descriptor_receive(int socket, size_t n_bytes, int *filep);
