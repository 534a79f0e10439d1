# What libpsclient and psctl do to a job as a whole. It reads and writes checkpoints' files too.
manage_sources = files(
  'api.c',
  'backup.c',
  'checkpoints.c',
  'erase_files.c',
  'export.c',
  'export_saved.c',
  'import.c',
  'import_plan.c',
  'import_review.c',
  'loader.c',
  'model_reader.c',
  'model_writer.c',
  'progress.c',
  'restore.c',
  'source.c',
)
manage_code = static_library('manage', manage_sources, dependencies: checkpoint_files,
                             gnu_symbol_visibility: 'hidden')
