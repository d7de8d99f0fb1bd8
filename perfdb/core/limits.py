"""The limits of one HTTP request, of one file, and of one simulation."""

MAX_BATCH = 100_000  # queries
MAX_BODY_BYTES = 64 * 2**20
MAX_PAGE = 100_000  # rows

# Two million rows of ten columns take about 1 GB to import: benchmarks/file_memory.py.
MAX_FILE_BYTES = 256 * 2**20  # unpacked
MAX_WORKBOOK_BYTES = 100 * 2**20  # of XML, which is far slower to parse than CSV
MAX_ARCHIVE_BYTES = 2 * 2**30  # of all the tables in a zip file or a wheel, which are read one at a time
MAX_FILE_ROWS = 2_000_000  # the largest of AIConfigurator's tables has 261,000
MAX_FILE_COLUMNS = 1000
MAX_FILE_CELLS = 20_000_000
MAX_FILE_SERIES = 10_000
MAX_JSON_ANSWERS = 500_000  # to a file of queries; CSV is written as it goes
MAX_JSON_VALUES = 10_000_000  # parsed at once; each becomes a Python object
MAX_NEW_SERIES = 10_000  # of one import; the largest public set of tables has 4,010

# A log of requests on the caller's machine is read by column, and may hold so many times what a file may.
TRACE_SCALE = 3
MAX_TRACE_REQUESTS = TRACE_SCALE * MAX_FILE_ROWS
MAX_TRACE_HASH_IDS = TRACE_SCALE * MAX_FILE_CELLS

MAX_REQUESTS = 1_000_000  # in one workload
MAX_STEADY_REQUESTS = 200_000  # to which a load is lengthened or repeated, until it has settled
MAX_OUTPUT_TOKENS = 500_000_000  # of all its requests: a simulation's work grows with these
MAX_HASH_IDS = 100_000_000  # of all its requests; each takes 8 bytes, and a distinct one 40
MAX_PROMPT_HASH_IDS = 100_000  # of one request
MAX_PROMPT_STEPS = 2_000_000  # its prompt tokens over the token budget: these steps cannot be jumped over
MAX_BATCHES = (
    8_000_000  # that a simulation's attention ranks form; a million requests on one rank take a third
)
# A simulation of few requests gets less of those two, so that a tiny query cannot run for minutes.
BASE_PROMPT_STEPS, PROMPT_STEPS_A_REQUEST = 200_000, 256  # as for 128k tokens under a budget of 512
BASE_BATCHES, BATCHES_A_REQUEST = 500_000, 2000
MAX_CALL_BATCHES = 30_000_000  # in all the simulations of a plan or a calibration
MAX_REPLAY_BATCHES = 1_000_000  # in each of a calibration's, which are some dozens
MAX_SCANNED_REQUESTS = 5_000_000  # by one scheduler within a few dozen steps
MAX_SHARED_SPANS = 5_000_000  # runs of cache blocks that prompts share, counted for each prompt
MAX_CLOSED_LOOP_REQUESTS = 300_000  # that an estimate simulates; 4,096 sequences on each rank stay within it
MAX_RANKS = 4096  # attention ranks in all the replicas of one pool; each has a scheduler
MAX_RECORDED_STEPS = 2_000_000  # with record_steps
MAX_SEARCH_PROMPT_STEPS = 200_000  # in each simulation of a fit
MAX_PLATFORMS = 64  # combinations of device, engine and listed values in one plan
MAX_WHOLE_DAY_REQUESTS = 20_000  # a trace of hours that has more is planned on its peaks
MAX_SCHEDULE_HOURS = 7 * 24
MAX_PLAN_REQUESTS = 400_000  # of a trace, times the pairs of device and engine that a plan searches
