# needs: sqlite3
# probes: absent names
# publish: exit
produce() {
    sqlite3 a.db 'create table t(x); insert into t values (1), (2)'
    sqlite3 b.db 'pragma journal_mode=wal; create table t(x); insert into t values (3), (4)'
}
consume() { sqlite3 a.db 'select sum(x) from t'; sqlite3 b.db 'select sum(x) from t'; }
