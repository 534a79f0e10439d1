/* Frames over tcp. The channel is connecting until the server has greeted it as the start that the address
 * names. Until then it sends nothing but TLS's own handshake. */
#pragma once

#include <openssl/ssl.h>

#include "client/transport/socket_channel.h"

/* For an address that begins with TCP_PREFIX. `tls` may be NULL. There is a channel also after a failure. */
PsStatus tcp_channel_dial(const char *address, SSL_CTX *tls, PsSocketChannel **channelp, PsError *error);
