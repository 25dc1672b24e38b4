"""Every figure by which the fit decides something, with its reason."""

# How much of a recording is fitted: more adds time and no accuracy.
MOST_EPOCHS = 12
MOST_FETCHES = 3000  # of an epoch
MOST_STEPS = 2000
MOST_VALUES = 4096  # in a cost's series, which is saved in the scenario
LEAST_BATCHES = 3  # the first is unlike the others, and a spread takes two more

# Computing and waiting
NEGLIGIBLE_WAIT = 0.02  # of the CPU time: less is the scheduler's and the clocks', not the storage's
LEAST_THREADS = 1.02  # CPU time over wall time; the two clocks differ by less
MOST_TRANSPORT_SHARE = 0.25  # a lone worker that the hand-over's threads held up for more is no measure of loading
FOUND_CACHE_WEIGHT = 1.5  # where both states of the cache wait about alike, the one that was found has more passes
FIRST_WAIT_FACTOR = 1.5  # waiting is noisy, so a first batch's counts only if every one waited this much more
CLOCK_NOISE_S = 1e-3  # an interrupt or a page fault adds as much to any fetch
LEAST_INLINE_SHARE = 0.4  # of a batch's cost without workers: page faults were never seen to take the rest
MESSAGE_BYTES = 2048  # the hand-over's own messages are reads too,
TENSOR_MESSAGE_BYTES = 512  # and each tensor adds a handshake

# Crowded cores and shared storage
LEAST_CROWD_THREADS = 1.3  # runnable on average: fewer seldom run at the same moment
USUAL_CROWDING = 0.1  # what crowding usually adds; an estimate that is less sure is drawn towards none
CROWDING_LIMITS = (0.5, 10.0)
FULL_LOAD = 0.8  # runnable threads a hyper-thread, from which nearly all of them share a core
FULL_CONCURRENCY = 0.8  # of the most that fetched together: as a pass begins and ends, fewer are reading
LEAST_GROWTH = 1.1  # of waiting, to count as a ceiling,
SIGNIFICANT_ERRORS = 3.0  # and by this many standard errors,
LEAST_WAIT_SHARE = 0.05  # where waiting is this much of a fetch
DISTINCT_READERS = 1.5  # two worker counts must differ by this factor to show how the total rate goes on
STORAGE_CROWDING_LIMITS = (-0.9, 2.0)  # from nearly no ceiling to a disk that thrashes
UNKNOWN_ERROR = 0.1  # the relative standard error of what was seen too seldom to have one

# Hand-over
LEAST_RECEIPTS = 8  # single hand-overs differ severalfold
LEAST_EXCESS = 3.0  # summed runnable threads beyond the cores, before a lateness for each is believed
PIPE_BYTES = 65_536  # a larger pickle blocks start() until the new worker has done its imports
SERIAL_START_SHARE = 0.7  # iter() took this much of all workers' imports, so it waited for each in turn

# An iterable dataset's refills
REFILL_FACTOR = 3  # times a cheap fetch,
CHEAP_QUANTILE = 0.25  # which is the one at this quantile,
REFILL_SHARE_OF_FIRST = 0.3  # and this much of the first fetch, which is always a refill
LEAST_REFILLS_SHARE = 0.15  # of all loading: less does not shape the stalls
REGULAR_GAPS = 0.8  # of the gaps between refills are equal where shards are of one size

# How an iterable dataset divides itself
UNSHARDED_GROWTH = 1.9  # of an epoch's length with several workers: nearly twice at the least
LEAST_TELLING_BYTES = 2**16  # in a fetch, beside which the hand-over's messages do not count
READS_ALL_SHARE = 0.85  # of the workers' number, by which the bytes for a batch grow if each reads everything
LEAST_STRIDE_GROWTH = 1.7  # of CPU time: crowded cores add less,
LEAST_DISCARD_SHARE = 0.15  # and so does discarding that is cheaper than this
MOST_DISCARD_SHARE = 10.0  # as far as a scenario goes
SKIP_FACTOR = 3  # the last worker's first fetch against the first one's,
LEAST_SKIP_S = 0.02  # beyond what starting together adds,
SKIP_CORRELATION = 0.9  # and rising evenly with the worker's number

# The training step
COMPUTING_STEP = 0.8  # of a step's time on a core: less, and it mostly waits for something else
SLEEPING_STEP = 0.5  # with less than this, its queueing is that of a thread that wakes
PARALLEL_STEP = 1.2  # threads, from which a step meets at barriers and spins
LEAST_PARALLEL_S = 1e-3  # In a shorter step, the meter's own CPU time can pass for a second thread.
COMPETING_STEPS = 6  # beside workers: the first waits for their start, and single ones differ by a tenth
DRAINED_SHARE = 0.1  # of a step: with less left on the device, the host has waited for it or cannot outrun it
ALWAYS_SYNCHRONIZED = 0.75  # of the steps leave the device drained: the others are the clocks' noise
REGULAR_SYNCS = 0.5  # of the gaps between such steps are equal where the loop waits at every Nth
MOST_COPY_SHARE = 0.9  # of a step: a copy that takes longer by itself was no part of it
UNBOUNDED_BUFFER = 256  # batches that stand for a prefetch queue without a limit: more would hardly hide more stalls

# Stages
LEAST_STAGE_SHARE = 0.005  # of the sampled time: a few ticks
MOST_STACKS = 8  # of a stage, which are saved in the scenario
NEAR_LINES = 30  # a transform is built within so many lines of the others in its pipeline
UNEVEN_BATCHES = 0.15  # the standard deviation of their time over its mean, from which some count as slow,
LEAST_SAMPLED_SPREAD_S = 0.004  # and in seconds, beyond what the ticks themselves add
NOTABLE_GARBAGE = 0.1  # of loading
LEAST_SAMPLER_S = 1e-3  # for a batch: torch's own samplers take less, unless batches are huge
REPEATED_PASS_FACTOR = 100  # replaying a list of tasks is so much quicker than a slow sampler

# What is worth telling
NOTABLE_ELSEWHERE = 0.02  # of a recording's time
NOTABLE_WAIT_SHARE = 0.1  # of loading, from which a ceiling of the storage would matter
LONE_REFILL_FACTOR = 10  # usual batches,
LEAST_LONE_REFILL_S = 0.1  # and seconds, for a dear first batch to be taken for a refill
PLAIN_WAITING = 4  # times the CPU time: crowded cores seldom slow work by more
