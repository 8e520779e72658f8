complete -c pgshoal -l old-socket -d 'With --reboot: the Unix socket of the running pgshoal, if the configuration no longer names it' -r -F
complete -c pgshoal -s u -l user -d 'Becomes this user after reading the configuration' -r -f -a "(__fish_complete_users)"
complete -c pgshoal -l set -d 'Overrides a setting. It can be given many times' -r
complete -c pgshoal -l upstream -d 'Needs no file: pools postgres://user@host/db on loopback port 6432, with the password in PGPASSWORD' -r
complete -c pgshoal -l auth -d 'With --upstream and no password: lets clients in without one' -r -f -a "trust\t''"
complete -c pgshoal -s d -l daemon -d 'Goes into the background once it is ready. It needs pidfile'
complete -c pgshoal -s R -l reboot -d 'Takes over from the running pgshoal, with its clients and servers. If there is none, it just starts'
complete -c pgshoal -s q -l quiet -d 'Does not log to standard error'
complete -c pgshoal -s v -l verbose -d 'Logs more'
complete -c pgshoal -l check -d 'Checks the configuration and all that it names, and exits'
complete -c pgshoal -l print-toml -d 'Prints a pgbouncer.ini as TOML, and exits'
complete -c pgshoal -s h -l help -d 'Print help'
complete -c pgshoal -s V -l version -d 'Print version'
