/* Stands in for both libnvidia-ml.so.1 and libcuda.so.1, on a machine with up to nine cards.
 *
 * Its state is in files under DIRECTORY:
 *   version      the driver's version
 *   cards        how many there are, if not three
 *   gibibytes    the memory of each
 *   bus          the PCI bus of the first card; without it NVML tells neither addresses nor links
 *   lost         the card, from 1, that has fallen off the bus
 *   used         the bytes in use on each card, beyond those of its processes
 *   used-CARD    the same for one card, from 1, or for one slice by its handle
 *   on-CARD      its processes, as lines of a pid, mebibytes, and C if it computes, G if it only draws, or H if
 *                the pid is of another namespace; one that has ended is not listed, unless it is an H
 *   other        the card, from 1, that is of another model than the rest
 *   mig          the card, from 1, that has MIG on
 *   removed      the GPU instance of that card that no longer exists
 *   state-PID    the checkpoint state of a process; one that uses CUDA makes this itself
 *   hidden       a process that is on the first card, and that the checkpoint calls do not know
 *   fail-STEP    the error that this step gives; with 0 it never returns
 *   calls        one line for each step that was tried
 */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_INITIALIZED = 3, ILLEGAL_STATE = 401 };
enum { NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };
enum { RUNNING, LOCKED, CHECKPOINTED };

static FILE *open_file(const char *prefix, const char *name, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%s", DIRECTORY, prefix, name);
    return fopen(path, mode);
}

/* -1 if there is no such file. */
static long long number_in(const char *prefix, const char *name) {
    long long number = -1;
    FILE *file = open_file(prefix, name, "r");
    if (file) {
        if (fscanf(file, "%lld", &number) != 1) number = -1;
        fclose(file);
    }
    return number;
}

static unsigned cards(void) { return number_in("", "cards") > 0 ? number_in("", "cards") : 3; }

/* The letter of a process's state in /proc, or 0 if there is no such process. */
static char state_of(unsigned pid) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%u/stat", pid);
    FILE *stat = fopen(path, "r");
    if (stat) {
        if (fscanf(stat, "%*d (%*[^)]) %c", &state) != 1) state = 0;
        fclose(stat);
    }
    return state;
}

/* NVML. A card's handle is its index plus one, and so is the last digit of its UUID. A slice's is SLICE plus the
 * id of its GPU instance: 1 for a 3g.40gb, and 3 to 6 for four 1g.10gb. */

enum { SLICE = 100, LARGE_SLICE = SLICE + 1 };

typedef struct { unsigned version; unsigned long long total, reserved, free, used; } Memory;
typedef struct { unsigned engines[6], instance_units, units; unsigned long long mebibytes; } Attributes;
typedef struct { unsigned pid; unsigned long long used; unsigned instances[2]; } ProcessInfo;
typedef struct { char old_id[16]; unsigned domain, bus, device, ids[2]; char id[32]; } PciInfo;

int nvmlInit_v2(void) { return SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = cards(); return SUCCESS; }
int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *card) { *card = uuid[39] - '0'; return SUCCESS; }
int nvmlDeviceGetUtilizationRates(intptr_t card, unsigned rates[2]) { rates[0] = rates[1] = 90; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *card) {
    *card = index + 1;
    return *card == number_in("", "lost") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(intptr_t card, PciInfo *pci) {
    pci->bus = number_in("", "bus") + card - 1;
    return number_in("", "bus") < 0 ? NOT_SUPPORTED : SUCCESS;
}

/* NVLink joins the cards in pairs, and each four share a processor. */
int nvmlDeviceGetP2PStatus(intptr_t one, intptr_t other, unsigned capability, unsigned *status) {
    enum { NVLINK = 2, LINKED = 0, UNLINKED = 5 };
    *status = capability != NVLINK || (one - 1) / 2 == (other - 1) / 2 ? LINKED : UNLINKED;
    return number_in("", "bus") < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetTopologyCommonAncestor(intptr_t one, intptr_t other, unsigned *level) {
    enum { NODE = 40, SYSTEM = 50 };
    *level = (one - 1) / 4 == (other - 1) / 4 ? NODE : SYSTEM;
    return number_in("", "bus") < 0 ? NOT_SUPPORTED : SUCCESS;
}

int nvmlDeviceGetName(intptr_t card, char *name, unsigned size) {
    /* Older drivers leave the profile out, as is done here for the small slices. */
    if (card == LARGE_SLICE) snprintf(name, size, "Stand-in MIG 3g.40gb");
    else snprintf(name, size, card == number_in("", "other") ? "Other" : "Stand-in");
    return SUCCESS;
}

int nvmlDeviceGetUUID(intptr_t card, char *uuid, unsigned size) {
    snprintf(uuid, size, "%s-ab000000-0000-0000-0000-00000000000%d", card < SLICE ? "GPU" : "MIG", (int)card % SLICE);
    return SUCCESS;
}

int nvmlDeviceGetMigMode(intptr_t card, unsigned *current, unsigned *pending) {
    *current = *pending = card == number_in("", "mig");
    return SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(intptr_t card, unsigned *count) { *count = 7; return SUCCESS; }
int nvmlDeviceGetGpuInstanceId(intptr_t slice, unsigned *id) { *id = slice - SLICE; return SUCCESS; }

int nvmlDeviceGetMigDeviceHandleByIndex(intptr_t card, unsigned place, intptr_t *slice) {
    *slice = SLICE + place;
    return place == 0 || place == 2 || place == number_in("", "removed") ? NOT_FOUND : SUCCESS;
}

int nvmlDeviceGetAttributes_v2(intptr_t slice, Attributes *attributes) {
    attributes->instance_units = attributes->units = slice == LARGE_SLICE ? 3 : 1;
    attributes->mebibytes = slice == LARGE_SLICE ? 40448 : 9984;
    return SUCCESS;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    snprintf(version, size, "%lld.86.10", number_in("", "version"));
    return SUCCESS;
}

enum { MOST_PROCESSES = 64 };

/* Fills `all` with the card's processes of these kinds, and returns how many there are. */
static unsigned processes_on(intptr_t card, const char *kinds, ProcessInfo *all) {
    char name[16], kind;
    unsigned count = 0, pid;
    unsigned long long mebibytes;
    snprintf(name, sizeof name, "%d", (int)card);
    FILE *file = open_file("on-", name, "r");
    if (!file) return 0;
    while (count < MOST_PROCESSES && fscanf(file, "%u %llu %c", &pid, &mebibytes, &kind) == 3) {
        char state = state_of(pid);
        int is_there = kind == 'H' || (state && state != 'Z');
        if (is_there && strchr(kinds, kind)) all[count++] = (ProcessInfo){pid, mebibytes << 20};
    }
    fclose(file);
    return count;
}

static int hand_over(const ProcessInfo *found, unsigned size, unsigned *count, ProcessInfo *all) {
    unsigned room = *count;
    *count = size;
    if (room < size) return INSUFFICIENT_SIZE;
    if (size) memcpy(all, found, size * sizeof *found);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(intptr_t card, Memory *memory) {
    char name[16];
    ProcessInfo found[MOST_PROCESSES];
    snprintf(name, sizeof name, "%d", (int)card);
    long long gibibytes = number_in("", "gibibytes"), used = number_in("used-", name);
    memory->total = gibibytes > 0 ? gibibytes << 30 : 1 << 28;
    memory->used = used < 0 ? number_in("", "used") : used;
    for (unsigned left = processes_on(card, "CGH", found); left > 0; left--) memory->used += found[left - 1].used;
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t card, unsigned *count, ProcessInfo *all) {
    ProcessInfo found[MOST_PROCESSES + 1];
    unsigned size = processes_on(card, "CH", found);
    long long hidden = number_in("", "hidden");
    if (card == 1 && hidden > 0) found[size++] = (ProcessInfo){hidden};
    return hand_over(found, size, count, all);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(intptr_t card, unsigned *count, ProcessInfo *all) {
    ProcessInfo found[MOST_PROCESSES];
    return hand_over(found, processes_on(card, "G", found), count, all);
}

/* CUDA. */

typedef struct { unsigned char old_uuid[16], new_uuid[16]; } GpuPair;
typedef struct { unsigned timeout_ms; char reserved[60]; } LockArguments;
typedef struct { GpuPair *pairs; unsigned count; char reserved[52]; } RestoreArguments;

static int is_initialized;

static int is_zero(const void *bytes, size_t size) {
    static const char zeroes[64];
    return memcmp(bytes, zeroes, size) == 0;
}

static int step(const char *name, const char *detail, int process, int from, int to) {
    char pid[16];
    snprintf(pid, sizeof pid, "%d", process);
    FILE *calls = open_file("", "calls", "a");
    fprintf(calls, "%s%s\n", name, detail);
    fclose(calls);
    long long failure = number_in("fail-", name);
    while (failure == 0) pause();
    if (failure > 0) return failure;
    /* The real driver acts through a thread of the process, which a paused one cannot run. */
    if (number_in("state-", pid) != from || state_of(process) == 'T') return ILLEGAL_STATE;
    FILE *state = open_file("state-", pid, "w");
    fprintf(state, "%d", to);
    fclose(state);
    return SUCCESS;
}

int cuInit(unsigned flags) { is_initialized = flags == 0; return SUCCESS; }

int cuGetErrorName(int error, const char **name) {
    *name = error == 801 ? "CUDA_ERROR_NOT_SUPPORTED" : NULL;
    return *name ? SUCCESS : INVALID_VALUE;
}

int cuCheckpointProcessGetState(int process, int *state) {
    char pid[16];
    snprintf(pid, sizeof pid, "%d", process);
    *state = number_in("state-", pid);
    return *state < 0 ? NOT_INITIALIZED : SUCCESS;
}

int cuCheckpointProcessLock(int pid, LockArguments *arguments) {
    if (arguments->timeout_ms == 0 || !is_zero(arguments->reserved, 60)) return INVALID_VALUE;
    return step("lock", "", pid, RUNNING, LOCKED);
}

int cuCheckpointProcessCheckpoint(int pid, void *arguments) {
    return is_zero(arguments, 64) ? step("checkpoint", "", pid, LOCKED, CHECKPOINTED) : INVALID_VALUE;
}

int cuCheckpointProcessRestore(int pid, RestoreArguments *arguments) {
    char moves[64] = "";
    if (!is_initialized) return NOT_INITIALIZED;
    if (!is_zero(arguments->reserved, 52)) return INVALID_VALUE;
    if (!is_zero(arguments, 64) && (arguments->count != cards() || number_in("", "version") < 580)) return INVALID_VALUE;
    for (GpuPair *pair = arguments->pairs; pair < arguments->pairs + arguments->count; pair++) {
        if (pair->old_uuid[0] != 0xab || pair->new_uuid[0] != 0xab) return INVALID_VALUE;
        sprintf(moves + strlen(moves), " %d>%d", pair->old_uuid[15], pair->new_uuid[15]);
    }
    return step("restore", moves, pid, CHECKPOINTED, LOCKED);
}

int cuCheckpointProcessUnlock(int pid, void *arguments) {
    return is_zero(arguments, 64) ? step("unlock", "", pid, LOCKED, RUNNING) : INVALID_VALUE;
}
