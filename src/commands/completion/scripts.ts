/**
 * Each script passes the words so far to `hitctl __complete`, so none goes stale. The answer's first line is `words`,
 * `files` or `command POSITION`. After `words` comes a line for each candidate: the word, a tab, and its help.
 */

const bash = `# Completion of hitctl for bash. Load it with: source <(hitctl completion bash)
_hitctl() {
  # Bash splits words at = and :, so join the pieces that have no space between them.
  local line=\${COMP_LINE:0:COMP_POINT} rest piece i words=() starts=()
  for ((i = 0; i <= COMP_CWORD; i++)); do
    rest=\${line#"\${line%%[![:space:]]*}"}
    piece=\${COMP_WORDS[i]}
    ((i == COMP_CWORD)) && piece=$rest
    if ((i == 0)) || [[ $rest != "$line" ]]; then
      words+=("$piece")
      starts+=("$i")
    else
      words[\${#words[@]} - 1]+=$piece
    fi
    line=\${rest#"$piece"}
  done
  words=("\${words[@]//[\\'\\"]/}")

  local program=\${1/#\\~\\//$HOME/} current=\${words[\${#words[@]} - 1]} kind from word _
  type -P -- "$program" >/dev/null || program=hitctl
  COMPREPLY=()
  {
    read -r kind from
    while IFS=$'\\t' read -r word _; do
      COMPREPLY+=("\${word:\${#current}-\${#2}}")
      [[ $word == *: ]] && compopt -o nospace
    done
  } < <("$program" __complete -- "\${words[@]:1}" 2>/dev/null)

  if [[ $kind == command ]] && declare -F _command_offset >/dev/null; then
    _command_offset "\${starts[from + 1]}"
  elif [[ $kind == command && $current != */* ]] && ((from + 2 == \${#words[@]})); then
    while IFS= read -r word; do COMPREPLY+=("$word"); done < <(compgen -c -- "$current")
  elif [[ $kind != words ]]; then
    compopt -o default
  fi
}
complete -F _hitctl hitctl
`;

const zsh = `#compdef hitctl
# Completion of hitctl for zsh. Load it, after compinit, with: source <(hitctl completion zsh)
_hitctl() {
  local program=\${\${(Q)words[1]}/#\\~\\//$HOME/} line word
  whence -p -- "$program" >/dev/null || program=hitctl
  local -a answer whole stems
  answer=("\${(@f)$("$program" __complete -- "\${(@Q)words[2,CURRENT-1]}" "\${(Q)PREFIX}" 2>/dev/null)}")
  case $answer[1] in
  files)
    compset -P '--[^=]#='
    _files
    ;;
  command*)
    compset -n $((\${answer[1]#command } + 2))
    _normal
    ;;
  words)
    for line in "\${(@)answer[2,-1]}"; do
      word=\${line%%$'\\t'*}
      if [[ $word == *: ]]; then
        stems+=("$word")
      else
        line=\${line#*$'\\t'}
        whole+=("\${word//:/\\\\:}\${line:+:$line}")
      fi
    done
    (($#stems)) && compadd -S '' -a stems && return
    _describe hitctl whole
    ;;
  esac
}
if [[ $funcstack[1] == _hitctl ]]; then _hitctl "$@"; else compdef _hitctl hitctl; fi
`;

const fish = `# Completion of hitctl for fish. Load it with: hitctl completion fish | source
function __hitctl_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l current (string replace -ra '["\\']' '' -- "$typed")
    set -l program (string replace -r '^~/' "$HOME/" -- $words[1])
    command -q -- $program; or set program hitctl
    set -e words[1]
    set -l answer (command $program __complete -- $words "$current" 2>/dev/null)
    switch "$answer[1]"
        case words
            set -e answer[1]
            string join \\n -- $answer
        case files
            set -l flag (string match -r -- '^--[^=]+=' "$typed")
            printf '%s\\n' "$flag"(__fish_complete_path (string replace -r -- '^--[^=]+=' '' "$current"))
        case 'command *'
            for i in (seq (string split ' ' -- $answer[1])[2])
                set -e words[1]
            end
            complete -C (string join ' ' -- (string escape -- $words) "$typed")
    end
end
complete -c hitctl -e
complete -c hitctl -f -a '(__hitctl_complete)'
`;

export const scripts = { bash, zsh, fish };
