/* Every metric, as METRIC(KEY, name, type, help), in the order of the page. The file that includes this one
 * defines that macro. */
METRIC(INFO, "psd_info", "gauge", "Always 1. Its labels tell the version, and which shard this is.")
METRIC(CALLS, "psd_calls_total", "counter", "Operations answered.")
METRIC(ERRORS, "psd_call_errors_total", "counter", "Operations answered with an error.")
METRIC(LATENCY, "psd_call_duration_seconds", "histogram",
       "From an operation's arrival to its answer, with any wait.")
METRIC(DENIED, "psd_denied_calls_total", "counter", "Refusals for lack of a token or a role.")
METRIC(PARKED, "psd_parked_calls", "gauge", "Calls that wait, such as for other trainers.")
METRIC(RECEIVED, "psd_received_bytes_total", "counter", "Bytes of the messages received.")
METRIC(SENT, "psd_sent_bytes_total", "counter", "Bytes of the messages sent.")
METRIC(CLIENTS, "psd_clients", "gauge", "Connected libpsclient clients.")
METRIC(THREADS, "psd_threads", "gauge", "The serving threads that psd was asked for.")
METRIC(BUSY_THREADS, "psd_busy_threads", "gauge", "Threads that are serving now.")
METRIC(BUSY, "psd_busy_seconds_total", "counter", "Time that threads have spent serving.")
METRIC(MEMORY_USED, "psd_memory_used_bytes", "gauge", "Memory charged to the budget.")
METRIC(MEMORY_BUDGET, "psd_memory_budget_bytes", "gauge", "The memory budget.")
METRIC(MEMORY_CLASS, "psd_memory_class_bytes", "gauge", "Memory charged to the budget, by what holds it.")
METRIC(COPIED, "psd_checkpoint_copied_bytes_total", "counter",
       "Memory taken for copies of values that changed before a checkpoint had saved them.")
METRIC(DELAYED_WRITES, "psd_checkpoint_write_waits_total", "counter",
       "Times that a write had to wait for a checkpoint's copies to reach the disk.")
METRIC(RING_MEMORY_USED, "psd_ring_memory_used_bytes", "gauge", "The most that the open rings can occupy.")
METRIC(RING_MEMORY_BUDGET, "psd_ring_memory_budget_bytes", "gauge", "The budget for rings.")
METRIC(BUFFER_MEMORY_USED, "psd_buffer_memory_used_bytes", "gauge",
       "The clients' buffers that psd has mapped.")
METRIC(BUFFER_MEMORY_BUDGET, "psd_buffer_memory_budget_bytes", "gauge", "The budget for mapped buffers.")
METRIC(UNSENT, "psd_grpc_unsent_bytes", "gauge", "Memory held by answers that wait to leave over gRPC.")
METRIC(TCP_HELD, "psd_tcp_held_bytes", "gauge", "Memory held by frames that are coming or leaving over tcp.")
METRIC(KEEPS_CHECKPOINTS, "psd_keeps_checkpoints", "gauge", "1 with a data directory, and else 0.")
METRIC(MAP_VERSION, "psd_map_version", "gauge", "A number that rises with each change of the shards.")
METRIC(MOVING, "psd_moving", "gauge", "1 while the number of shards is being changed, and else 0.")
METRIC(MOVE_PAUSED, "psd_move_paused", "gauge",
       "1 while a change of the shards keeps this shard from serving, and else 0.")
METRIC(PAIR_PRIMARY, "psd_pair_primary", "gauge", "1 on the primary of a pair, and 0 on its partner.")
METRIC(PAIR_IN_SYNC, "psd_pair_in_sync", "gauge",
       "1 while the standby could take over with nothing lost, and else 0.")
METRIC(PAIR_STALLED, "psd_pair_stalled", "gauge",
       "1 on a primary that can neither reach its standby nor go on without it.")
METRIC(PAIR_TERM, "psd_pair_term", "gauge", "A number that rises with each new primary.")
METRIC(PAIR_TAKEOVERS, "psd_pair_takeovers_total", "counter",
       "1 once it has taken over from a primary that had not handed over.")
METRIC(PAIR_ETCD, "psd_pair_etcd_up", "gauge", "1 if etcd has answered its last request, and else 0.")
METRIC(PAIR_CUTS, "psd_pair_cuts_total", "counter",
       "Cuts that it has sent as a primary, or received as a standby.")
METRIC(PAIR_BYTES, "psd_pair_cut_bytes_total", "counter", "Bytes of the cuts between the two psds of a pair.")
METRIC(STEP, "psd_job_step", "gauge", "The job's step.")
METRIC(VARIABLES, "psd_job_variables", "gauge", "The job's variables.")
METRIC(JOB_BYTES, "psd_job_bytes", "gauge", "Values and optimizer state of all the job's variables.")
METRIC(JOB_ROWS, "psd_job_rows", "gauge", "Rows in all the job's tables.")
METRIC(TRAINERS, "psd_job_trainers", "gauge", "The trainers of the current run, by state.")
METRIC(RUN_FAILED, "psd_job_failed", "gauge",
       "1 from the failure of a run until the next begins, and else 0.")
METRIC(REFUSED, "psd_job_refused_gradients_total", "counter",
       "Gradients that were refused, such as for a NaN.")
METRIC(DROPPED, "psd_job_dropped_gradients_total", "counter",
       "Gradients that came too late for their step, or whose step never came.")
METRIC(OVERFLOWS, "psd_job_overflows_total", "counter",
       "Elements left unchanged because their update was not finite.")
METRIC(SKIPPED, "psd_job_skipped_steps", "gauge", "Steps that this shard's values lack, wholly or in part.")
METRIC(SUBSCRIBERS, "psd_job_subscribers", "gauge", "Followers and programs that take the job's cuts.")
METRIC(FOLLOWER_STEP, "psd_follower_step", "gauge", "The step of the version that the follower serves.")
METRIC(FOLLOWER_AGE, "psd_follower_age_seconds", "gauge", "Time since the training shards had that version.")
METRIC(FOLLOWER_INTERVAL, "psd_follower_interval_seconds", "gauge",
       "The time that it is to leave between two versions.")
METRIC(FOLLOWER_HELD, "psd_follower_held", "gauge", "1 while it is held at its version, and else 0.")
METRIC(FOLLOWER_VERSIONS, "psd_follower_versions_total", "counter", "Versions that it has switched to.")
METRIC(FOLLOWER_START_OVERS, "psd_follower_start_overs_total", "counter",
       "Times that it had to fetch all of a variable.")
METRIC(FOLLOWER_RECEIVED, "psd_follower_received_bytes_total", "counter",
       "Ids and values that it has taken from cuts.")
METRIC(CHECKPOINT_TIME, "psd_checkpoint_timestamp_seconds", "gauge",
       "When the newest complete checkpoint was taken, in seconds since 1970.")
METRIC(CHECKPOINT_STEP, "psd_checkpoint_step", "gauge", "The step of the newest checkpoint that is complete.")
METRIC(CHECKPOINT_FAILURES, "psd_checkpoint_failures_total", "counter",
       "Checkpoints that could not be written or committed.")
METRIC(TRAINER_STEP, "psd_trainer_step", "gauge", "The steps that the trainer has taken.")
METRIC(TRAINER_LAG, "psd_trainer_lag_steps", "gauge", "How far the trainer is behind the leader.")
METRIC(TRAINER_WAITED, "psd_trainer_waited_seconds_total", "counter",
       "Time that the trainer waited at steps and barriers.")
METRIC(TRAINER_WAITED_FOR, "psd_trainer_waited_for_seconds_total", "counter",
       "Time that others waited for the trainer.")
METRIC(TRAINER_SILENT, "psd_trainer_silent_seconds", "gauge", "Time since the trainer was heard from.")
METRIC(VARIABLE_BYTES, "psd_variable_bytes", "gauge", "The variable's values and optimizer state.")
METRIC(ROWS, "psd_table_rows", "gauge", "The table's rows.")
METRIC(UNADMITTED, "psd_table_unadmitted_gradients_total", "counter",
       "Gradients dropped because their id had no row yet.")
METRIC(EXPIRED, "psd_table_expired_rows_total", "counter",
       "Rows removed because they had no gradient or assignment for too long.")
METRIC(EVICTED, "psd_table_evicted_rows_total", "counter", "Rows removed to make room.")
METRIC(ROW_READS, "psd_table_read_rows_total", "counter", "Ids that were looked up.")
METRIC(ROW_MISSES, "psd_table_missed_rows_total", "counter",
       "Ids that were looked up and had no row, hot or cold.")
METRIC(ROW_WRITES, "psd_table_written_rows_total", "counter", "Ids that got a gradient or an assignment.")
METRIC(COLD_ROWS, "psd_table_cold_rows", "gauge", "Rows that are not in the table's cache.")
METRIC(CACHE_HITS, "psd_table_cache_hits_total", "counter", "Rows that a read found in the cache.")
METRIC(CACHE_MISSES, "psd_table_cache_misses_total", "counter", "Rows that a read had to wait for.")
METRIC(TABLE_SPILL_BYTES, "psd_table_spill_bytes", "gauge", "The table's space in the spill directory.")
METRIC(SPILL_READS, "psd_table_spill_reads_total", "counter",
       "Reads of the disk, each of a row or of a chunk.")
METRIC(SPILL_READ_BYTES, "psd_table_spill_read_bytes_total", "counter",
       "Bytes read from the spill directory.")
METRIC(SPILL_WRITTEN_BYTES, "psd_table_spill_written_bytes_total", "counter",
       "Bytes written to the disk, with compaction.")
METRIC(SPILLED_BYTES, "psd_table_spilled_bytes_total", "counter",
       "Bytes of the rows that have left the cache.")
METRIC(SPILL_USED, "psd_spill_used_bytes", "gauge", "The space that all tables take in the spill directory.")
METRIC(SPILL_NEEDED, "psd_spill_needed_bytes", "gauge",
       "The spill space that all rows need. At 80% of the limit new rows are refused.")
METRIC(SPILL_LIMIT, "psd_spill_limit_bytes", "gauge",
       "The most space that tables may take in the spill directory.")
METRIC(SPILL_FAULTS, "psd_spill_faults_total", "counter",
       "Failed reads and writes of cold rows, and rows that were found damaged.")
METRIC(CPU, "process_cpu_seconds_total", "counter", "User and system time.")
METRIC(RESIDENT, "process_resident_memory_bytes", "gauge", "Resident memory.")
METRIC(VIRTUAL, "process_virtual_memory_bytes", "gauge", "Virtual memory.")
METRIC(OPEN_FILES, "process_open_fds", "gauge", "Open files.")
METRIC(MAX_FILES, "process_max_fds", "gauge", "The limit on open files.")
METRIC(START_TIME, "process_start_time_seconds", "gauge", "When psd began to serve, in seconds since 1970.")
