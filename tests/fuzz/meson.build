# `tools/dev fuzz` links these with libFuzzer. Any other build gets a main() that replays inputs.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')
fuzz_base = static_library('fuzz', 'fuzz.c', 'stage.c', 'standby.c', fuzzing ? [] : 'replay.c',
                           dependencies: server_inside)

foreach name, flags : {
  'checkpoint': ['-Wl,--wrap=XXH3_64bits', '-Wl,--wrap=XXH3_64bits_digest'],
  'frames': [], 'paddle': [], 'parcel': [], 'ring': [], 'safetensors': [], 'spec': [], 'tcp': [],
}
  executable('fuzz_' + name, 'fuzz_@0@.c'.format(name), link_with: fuzz_base,
             link_args: flags + (fuzzing ? ['-fsanitize=fuzzer'] : []),
             dependencies: name == 'parcel' ? [client_inside, server_inside] : server_inside)
endforeach
