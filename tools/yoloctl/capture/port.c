#include "port.h"

#include "base/proc.h"

#include <gio/gio.h>
#include <string.h>

enum {
    CONNECT_EVERY_US = 100000,
    REPLY_TIMEOUT_US = 5 * G_USEC_PER_SEC,
    PROXY_US = 3 * G_USEC_PER_SEC / 2, /* longer than ARP's retry interval of one second */
};

/* Sent to servers that wait for the client. Most reply, if only with an error. */
#define PROMPT "HEAD / HTTP/1.0\r\n\r\n"

struct YoloPort {
    GSocketConnectable *address;
    GSocketConnection *waiting; /* accepted by a forwarder, and not yet answered */
    bool is_proxied;            /* the forwarder is a container engine's proxy, not QEMU */
    int64_t tried_at;
};

YoloPort *
yolo_port_new(const char *text)
{
    g_autoptr(GSocketConnectable) address = g_network_address_parse(text, 0, NULL);

    if (!address || g_network_address_get_port(G_NETWORK_ADDRESS(address)) == 0 ||
        !*g_network_address_get_hostname(G_NETWORK_ADDRESS(address)))
        return NULL;

    YoloPort *port = g_new0(YoloPort, 1);
    port->address = g_steal_pointer(&address);
    return port;
}

void
yolo_port_free(YoloPort *port)
{
    g_clear_object(&port->waiting);
    g_object_unref(port->address);
    g_free(port);
}

static GSocketConnection *
try_to_connect(YoloPort *port)
{
    g_autoptr(GSocketClient) client = g_socket_client_new();

    port->tried_at = g_get_monotonic_time();
    g_socket_client_set_enable_proxy(client, FALSE);
    g_socket_client_set_timeout(client, 1);
    return g_socket_client_connect(client, port->address, NULL, NULL);
}

/* QEMU's hostfwd accepts connections from the start, long before its guest could. */
static bool
may_be_forwarded(GSocketConnection *connection, const YoloChild *child)
{
    g_autoptr(GSocketAddress) peer = g_socket_connection_get_remote_address(connection, NULL);

    return child && peer &&
           g_inet_address_get_is_loopback(
               g_inet_socket_address_get_address(G_INET_SOCKET_ADDRESS(peer))) &&
           yolo_child_runs(child, "qemu-");
}

/* An engine's proxy accepts connections too, and closes them if the container refuses. */
static bool
may_be_proxied(void)
{
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);

    for (const char *entry; processes && (entry = g_dir_read_name(processes));) {
        g_autofree char *name =
            yolo_proc_read((pid_t)g_ascii_strtoll(entry, NULL, 10), "comm", NULL);

        if (name &&
            g_strv_contains((const char *[]){"docker-proxy\n", "rootlessport\n", NULL}, name))
            return true;
    }
    return false;
}

static bool
has_answered(YoloPort *port)
{
    GSocket *socket = g_socket_connection_get_socket(port->waiting);
    g_autoptr(GError) error = NULL;
    char byte;

    if (g_socket_receive(socket, &byte, 1, NULL, &error) > 0)
        return true;

    bool is_open = g_error_matches(error, G_IO_ERROR, G_IO_ERROR_WOULD_BLOCK);
    int64_t waited = g_get_monotonic_time() - port->tried_at;
    if (is_open && port->is_proxied && waited > PROXY_US)
        return true;
    if (!is_open || waited > REPLY_TIMEOUT_US)
        g_clear_object(&port->waiting);
    return false;
}

bool
yolo_port_answers(YoloPort *port, const YoloChild *child)
{
    if (port->waiting)
        return has_answered(port);
    if (port->tried_at && g_get_monotonic_time() - port->tried_at < CONNECT_EVERY_US)
        return false;

    g_autoptr(GSocketConnection) connection = try_to_connect(port);
    if (!connection)
        return false;

    bool is_forwarded = may_be_forwarded(connection, child);
    port->is_proxied = !is_forwarded && child && may_be_proxied();
    if (!is_forwarded && !port->is_proxied)
        return true;

    GSocket *socket = g_socket_connection_get_socket(connection);
    g_socket_set_blocking(socket, FALSE);
    g_socket_set_timeout(socket, 0);
    if (is_forwarded)
        g_socket_send(socket, PROMPT, strlen(PROMPT), NULL, NULL);
    port->waiting = g_steal_pointer(&connection);
    return false;
}
