/* Passes an open file to another process, over a Unix socket, along with one byte. */
#pragma once

#include <stdbool.h>

/* Sets errno if it fails. */
bool descriptor_send(int socket, int file);
/* Returns as recvmsg() does. `*filep` is -1 if no file came, also for want of a free descriptor. */
int descriptor_receive(int socket, int *filep);
