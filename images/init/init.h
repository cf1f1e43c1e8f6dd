/* The agent's parent: process 1 of a sandbox, or in a recording a plain process on the host. It is
 * single-threaded, and it alone talks to the runner and the proxy.
 *
 * Confinement does not rest on it: the sandbox has no network whatever the init does. Its job is
 * to hand over the connections that would otherwise fail, and to report what it sees. */
#pragma once
#include <dirent.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/types.h>

#include "shared_page.h"

#define MAX_PENDING 1024
#define MAX_DESCRIPTORS 4
#define NAME_SIZE 256
#define PROGRAM_SIZE 32
#define MAX_COMMAND (4 << 20)
#define MAX_SOURCES 40

struct command {
    const char *verb, *words;
    long long first, second;
    char *data;
    size_t size;
};

/* One concern of the init. Any member may be NULL. */
struct part {
    /* Calls `watch_call` for what it must see. This runs in the agent's process, before execve(). */
    void (*add_rules)(void);
    /* These return true if the call or the command is dealt with, and else the next part gets it. */
    bool (*on_call)(const struct seccomp_notif *call);
    bool (*obey)(const struct command *command);
    void (*begin_run)(void), (*end_run)(void);
    /* Returns how many it has added, and is given the same ones back. */
    int (*add_sources)(struct pollfd *sources);
    void (*on_sources)(const struct pollfd *sources);
};

#define IS(name) !strcmp(command->verb, name)
#define EACH_PART(part) for (const struct part *const *next = PARTS, *part; (part = *next); next++)

extern const struct part *const PARTS[];
extern const struct part clock_part, streams_part, inbound_part, network_part, files_part, commands_part,
    locks_part, sources_part, pauses_part, threads_part;

/* watch.c */
#define WATCHER_NAME "replay-watcher"
/* In a recording on the host. */
extern bool is_watching;
/* The recording is over. Calls of the agent's detached children are let through, and nobody is told. */
extern bool is_passing;
extern const char *run_folder, *shim_path;
void start_watching(const char *folder, const char *binaries);
void restore_signals(void);
void lose_runner(void);
/* The file that stands for this name of a sandbox's, or -1. The caller does not close it. */
int sandbox_file(const char *name);

/* support.c */
_Noreturn void die(const char *what);
int64_t real_now(void);
/* A time from the runner, to which another can be added without overflow. */
int64_t bounded(int64_t nanoseconds);
ssize_t read_file(char *buffer, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
ssize_t read_link(char *buffer, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
ssize_t read_memory(pid_t thread, uint64_t address, void *buffer, size_t size);
bool write_memory(pid_t thread, uint64_t address, const void *data, size_t size);
bool read_string(pid_t thread, uint64_t address, char *buffer, size_t size);
void forget_string(void);
/* Also tells the runner which tapped child, if any, the process descends from. */
pid_t process_of(pid_t thread, char program[PROGRAM_SIZE]);
/* The flags with which these two send. The second means nothing on a Unix socket, and sets them apart. */
#define HANDS_OVER_FILTER (MSG_NOSIGNAL | MSG_CONFIRM)
void send_descriptor(int channel, int descriptor, const void *data, size_t size);
void send_descriptors(int channel, const int *descriptors, int count, const void *data, size_t size);
ssize_t receive_descriptors(int channel, int *descriptors, int count, void *data, size_t size);

/* control.c: a frame is a length, a line of words, then any bytes. */
extern int control_socket, proxy_socket;
void open_channels(void);
void tell(const void *data, size_t size, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* What is told between these two goes in one piece. Nothing there may wait for the runner. */
void gather_reports(void);
void send_gathered_reports(void);
char *next_command(char **data, size_t *size);

/* setup.c */
void drop_privileges(void);

/* nesting.c */
extern const struct part nesting_part;
extern bool helps_nesting;
void prepare_nesting(void);

/* reset.c */
extern bool has_lasting_state;
void empty_folder(const char *path);
void reset_sandbox(const char *paths, size_t size);

/* template.c */
extern pid_t template_pid;
extern int template_socket;
pid_t fork_from_template(const char *words, const char *data, size_t size, const int streams[3]);
void hear_template(void);
void drop_template(void);

/* agent.c */
extern pid_t agent_pid;
extern int page_file;
extern unsigned entropy_scheme;
extern struct shared_page *page;
extern char *workspace;
void start_agent(const char *words, char *data, size_t size);
void finish_run(int status, const char *report, size_t size);
void reap_children(void);
void stop_agent(const char *limit);
void enforce_limits(void);

/* streams.c */
/* Makes the agent's three standard streams. The caller closes these ends once it has them. */
void open_streams(int streams[3]);
/* In the agent's process, before its filter is installed. */
void enter_streams(const int streams[3]);

/* descriptors.c */
#define LAST_SPARE_DESCRIPTOR 511
extern int highest_spare; /* in this run */
extern const struct part descriptors_part;
/* In the agent's process. */
void enter_spare_descriptors(void);

/* filter.c */
enum test { EQUALS, HAS_BITS };
void watch_call(int call);
void watch_call_if(int call, int argument, enum test test, uint32_t value);
/* It must come before the rules that watch that call. */
void ignore_call_if(int call, int argument, uint32_t value);
extern int notifications;
int install_filter(void);
void handle_notification(void);
void dispatch_call(const struct seccomp_notif *call);
void let_through(uint64_t id);
void answer_syscall(uint64_t id, int error);
void answer_value(uint64_t id, int64_t value);
/* Has an open() return a copy of this descriptor. */
void answer_with_file(uint64_t id, int file, bool closes_on_exec);

/* connect.c */
void on_connect(const struct seccomp_notif *call);
/* The attempt by which the thread got this socket, or 0. */
unsigned connection_of(pid_t thread, int descriptor);
void decide_connect(unsigned id, int error);
void divert_connect(unsigned id, unsigned port);
void dial_for_proxy(unsigned id, unsigned port);
void tell_listening(void);
void reserve_port(unsigned port);
void stall_connect(unsigned id);
bool connects_undecided(void);
bool tend_stalled_connects(void);
void forget_connects(void);

/* inbound_relay.c */
/* Whether a caller has yet to take some of what the agent wrote to it. */
bool owes_callers(void);

/* destination.c */
void on_datagram(const struct seccomp_notif *call);

/* dns.c */
extern int dns_socket;
void open_dns(void);
void handle_query(void);
void decide_name(unsigned index, int response_code);
const char *name_of(struct in_addr address);
bool queries_undecided(void);
void forget_names(void);

/* spawn.c */
#define SHIM_CHANNEL SANDBOX_DIR "/shim"
/* True if the call now waits for the runner. */
bool offer_to_tap(const struct seccomp_notif *call);
/* Whether this execve() only takes a tapped child to the shim, or from there to its program. */
bool is_detour(pid_t process);
unsigned nearest_tap(pid_t process);
int read_strings(pid_t thread, uint64_t slot, char *buffer, size_t *size);
void decide_spawn(unsigned id, int mode);
void serve_shim(const struct seccomp_notif *call);
void announce_owner(pid_t process);
bool is_mock(pid_t process);
bool spawns_undecided(void);
void forget_spawns(void);
_Noreturn void run_as_shim(char **arguments);

/* commands.c */
/* Until then the agent's process is a copy of ours, and its execve() is no command. */
extern bool has_agent_started;
/* The inode of whatever a descriptor leads to, or 0. */
ino_t file_of(pid_t process, int descriptor);

/* contents.c */
void send_file(const char *path);
void put_file(int type, int mode, char *data, size_t size);

/* pauses.c */
bool is_paused(void);

/* idle.c */
struct activity {
    bool idle, unknown_timer;
    uint64_t signature;
    int64_t next_deadline;
};
struct activity survey_threads(void);
void skip_time(int64_t amount);

/* processes.c */
/* The next process or thread in a folder of /proc. At the end it closes the folder and returns 0. */
pid_t next_id(DIR *folder);
/* As `next_id` for /proc itself, but only the agent and what it has started. */
pid_t next_process(DIR *folder);
bool lineage(pid_t process, pid_t *parent, long long *born);
bool is_agents(pid_t process);
pid_t process_id(pid_t thread);
/* Valid until the next call. */
const char *status_of(pid_t thread);
long long status_field(const char *status, const char *name);
void measure_usage(long *processes, long long *memory);
size_t list_running(char *buffer, size_t size);
void end_processes(void);
bool any_process_left(void);
