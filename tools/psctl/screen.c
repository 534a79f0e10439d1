#include "psctl/screen.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

/* The alternate screen, with no cursor, on which long lines are cut. */
#define ENTER "\033[?1049h\033[?25l\033[?7l"
#define LEAVE "\033[?7h\033[?25h\033[?1049l"

static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP};
static struct termios found;
static bool has_keyboard;

/* Safe in a signal handler. */
static void switch_screen(bool on)
{
    struct termios keys = found;
    if (on)
        keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    if (has_keyboard)
        tcsetattr(STDIN_FILENO, TCSANOW, &keys);
    G_GNUC_UNUSED ssize_t written = write(STDOUT_FILENO, on ? ENTER : LEAVE, sizeof ENTER - 1);
}

/* Lets the signal do what it would, on the user's own screen. Only SIGTSTP comes back from that. */
static void on_signal(int number)
{
    int saved = errno;
    switch_screen(false);
    struct sigaction ours;
    sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, number);
    pthread_sigmask(SIG_UNBLOCK, &blocked, NULL);
    raise(number);
    sigaction(number, &ours, NULL);
    switch_screen(true);
    errno = saved;
}

static void handle_signals(void (*handler)(int))
{
    for (size_t i = 0; i < G_N_ELEMENTS(signals); i++)
        sigaction(signals[i], &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
}

void screen_enter(void)
{
    static char buffer[64 * KIB]; /* a picture goes out in one piece, and so does not flicker */
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    has_keyboard = tcgetattr(STDIN_FILENO, &found) == 0;
    handle_signals(on_signal);
    switch_screen(true);
}

void screen_leave(void)
{
    fflush(stdout);
    switch_screen(false);
    handle_signals(SIG_DFL);
}

unsigned screen_clear(void)
{
    fputs("\033[H\033[J", stdout);
    struct winsize size;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1 ? size.ws_row - 1u : 23;
}

bool screen_wait(PsTime time)
{
    fflush(stdout);
    for (PsTime end = g_get_monotonic_time() + time; time > 0; time = end - g_get_monotonic_time()) {
        struct pollfd keyboard = {has_keyboard ? STDIN_FILENO : -1, POLLIN};
        char key = 0;
        if (poll(&keyboard, 1, (int)(time / MILLISECOND) + 1) > 0 &&
            (read(STDIN_FILENO, &key, 1) != 1 || key == 'q'))
            return false;
    }
    return true;
}
