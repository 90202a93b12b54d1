-- All that the shop needs, on MySQL and on MariaDB. Create the database and the user first:
--
--   CREATE DATABASE flashmart;
--   CREATE USER 'flashmart'@'%' IDENTIFIED BY 'a password of your own';

GRANT SELECT, INSERT, UPDATE, DELETE ON flashmart.* TO 'flashmart'@'%';

-- For migrations, which `flashmart serve` runs when it starts.
GRANT CREATE, ALTER ON flashmart.* TO 'flashmart'@'%';

-- To create the view order_line_details, and to dump it. Without these the shop runs without it.
GRANT CREATE VIEW, SHOW VIEW ON flashmart.* TO 'flashmart'@'%';

-- To find the end of the binlog, and to read it. These two exist only for the whole server, so this
-- user can read the changes of every database on it. FLASHMART_FRESHNESS=delete needs neither.
GRANT REPLICATION CLIENT, REPLICATION SLAVE ON *.* TO 'flashmart'@'%';
