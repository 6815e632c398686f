# shellcheck shell=bash
# Bash completion for compilectl and compiled. The words come from their --help.

_compiled_complete() {
    local program=$1 word=$2 command='' words=''
    if [[ $program == *compilectl ]]; then
        local i
        for ((i = 1; i < COMP_CWORD; i++)); do
            [[ ${COMP_WORDS[i]} == -* || ${COMP_WORDS[i - 1]} == --socket ]] ||
                command=${command:-${COMP_WORDS[i]}}
        done
    fi
    local help
    help=$("$program" ${command:+"$command"} --help 2>/dev/null)

    if [[ $word == -* ]]; then
        words=$(grep -E '^ +-' <<<"$help" | sed -E 's/^ +//; s/  .*//' | grep -oE -- '--[a-z-]+')
    elif [[ $program == *compilectl && -z $command && $3 != --socket ]]; then
        words=$(sed -nE '/^Commands:/,/^$/s/^  ([a-z]+) .*/\1/p' <<<"$help")
    elif [[ $3 == "$command" ]]; then
        # Actions appear in the usage line as [this|that].
        words=$(head -n 1 <<<"$help" | grep -oE '\[[a-z]+( ?\| ?[a-z]+)+\]' | tr '[]|' '   ')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _compiled_complete compilectl compiled
