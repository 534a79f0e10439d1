# Completion for psd, psctl and psbench. It reads their --help, and leaves values to the shell's file names.
# shellcheck shell=bash

# Prints the commands or suites that a --help lists.
_psd_subjects() {
    sed -En '/^(Commands|Suites).*:$/,/^$/s/^  ([a-z0-9-]+).*/\1/p' <<<"$1"
}

_psd() {
    local program=${1/#\~/$HOME} current=$2 help subjects subject='' word i
    COMPREPLY=()
    help=$("$program" --help 2>/dev/null) || return
    subjects=$(_psd_subjects "$help")
    for ((i = 1; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $word == -- ]]; then
            return
        elif [[ $word == = || ($word == -* && $help == *" $word="* && ${COMP_WORDS[i + 1]} != =) ]]; then
            ((++i < COMP_CWORD)) || return 0 # a flag's value
        elif [[ -z $subject && -n $word && $'\n'$subjects$'\n' == *$'\n'"$word"$'\n'* ]]; then
            subject=$word
            help=$("$program" "$subject" --help 2>/dev/null)
        fi
    done
    if [[ $current == -* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$(sed -n 's/^  \(-., \)\?\(--[a-z0-9-]*\).*/\2/p' <<<"$help")" -- "$current")
    elif [[ -z $subject ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$subjects" -- "$current")
    fi
}

complete -o default -F _psd psd psctl psbench
