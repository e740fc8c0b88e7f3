# shellcheck shell=bash
# Sourced by the other scripts. `need NAME...` installs what this machine lacks with apt or
# Homebrew, saying so first; on any other system it names the packages and stops.

# Debian and Homebrew keep these servers off an ordinary PATH.
find_servers() {
  local dir
  for dir in /usr/sbin /usr/lib/postgresql/*/bin {/opt/homebrew,/usr/local}/opt/{postgresql@17,openjdk}/bin; do
    if [[ -d $dir && :$PATH: != *:$dir:* ]]; then PATH=$PATH:$dir; fi
  done
}

have() {
  local program
  for program; do command -v "$program" >/dev/null || return 1; done
}

need() {
  local name apt=() brew=() sudo=()
  find_servers
  for name; do
    case $name in
      build) { have cc c++ make pkg-config && pkg-config --exists openssl zlib libcurl; } ||
        { apt+=(build-essential pkg-config libssl-dev zlib1g-dev libcurl4-openssl-dev); brew+=(pkgconf openssl@3); } ;;
      redis) have redis-server || have valkey-server || { apt+=(redis-server); brew+=(redis); } ;;
      postgres) have initdb postgres psql || { apt+=(postgresql); brew+=(postgresql@17); } ;;
      mariadb) have mariadbd mariadb-install-db mariadb || { apt+=(mariadb-server); brew+=(mariadb); } ;;
      java) have javac mvn || { apt+=(default-jdk-headless maven); brew+=(openjdk maven); } ;;
      go) have go || { apt+=(golang-go); brew+=(go); } ;;
      chromium) have chromium || have chromium-browser || have google-chrome || [[ -d "/Applications/Google Chrome.app" ]] ||
        { apt+=(chromium); brew+=(google-chrome); } ;;
      firefox) have firefox-esr || have firefox || [[ -d /Applications/Firefox.app ]] || { apt+=(firefox-esr); brew+=(firefox); } ;;
      node) have node npm || { apt+=(nodejs npm); brew+=(node); } ;;
      nginx) have nginx || { apt+=(nginx-light); brew+=(nginx); } ;;
      promtool) have promtool || { apt+=(prometheus); brew+=(prometheus); } ;;
      python) python3 -c 'import ensurepip' 2>/dev/null || { apt+=(python3-venv); brew+=(python); } ;;
      *) have "$name" || { apt+=("$name"); brew+=("$name"); } ;;
    esac
  done
  [[ ${#apt[@]} -gt 0 ]] || return 0
  if have apt-get; then
    echo "Installing with apt: ${apt[*]}" >&2
    [[ $EUID -eq 0 ]] || sudo=(sudo)
    ${sudo[@]+"${sudo[@]}"} apt-get update -qq >&2
    ${sudo[@]+"${sudo[@]}"} env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${apt[@]}" >&2
  elif have brew; then
    echo "Installing with Homebrew: ${brew[*]}" >&2
    brew install "${brew[@]}" >&2
  else
    echo "Install your system's equivalents of these Debian packages, then run this again: ${apt[*]}" >&2
    return 1
  fi
  find_servers
}

# librdkafka is the longest part of a debug build, and needs no optimising there.
quick_c_build() {
  export CFLAGS=${CFLAGS:--O0 -g0}
}
