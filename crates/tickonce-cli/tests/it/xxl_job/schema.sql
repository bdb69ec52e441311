-- The columns of xxl-job 2.3 to 3.4 that hold its jobs.
CREATE TABLE xxl_job_group (
    id INT PRIMARY KEY,
    app_name VARCHAR(64) NOT NULL,
    title VARCHAR(64) NOT NULL DEFAULT '',
    address_type TINYINT NOT NULL DEFAULT 0,
    address_list TEXT
);
CREATE TABLE xxl_job_info (
    id INT PRIMARY KEY,
    job_group INT NOT NULL DEFAULT 1,
    job_desc VARCHAR(255) NOT NULL,
    author VARCHAR(64),
    alarm_email VARCHAR(255),
    schedule_type VARCHAR(50) NOT NULL DEFAULT 'NONE',
    schedule_conf VARCHAR(128),
    misfire_strategy VARCHAR(50) NOT NULL DEFAULT 'DO_NOTHING',
    executor_route_strategy VARCHAR(50) DEFAULT 'FIRST',
    executor_handler VARCHAR(255) DEFAULT 'echo',
    executor_param VARCHAR(512),
    executor_block_strategy VARCHAR(50) DEFAULT 'SERIAL_EXECUTION',
    executor_timeout INT NOT NULL DEFAULT 0,
    executor_fail_retry_count INT NOT NULL DEFAULT 0,
    glue_type VARCHAR(50) NOT NULL DEFAULT 'BEAN',
    glue_source MEDIUMTEXT,
    glue_updatetime DATETIME DEFAULT '2024-05-06 07:08:09',
    child_jobid VARCHAR(255),
    trigger_status TINYINT NOT NULL DEFAULT 0,
    trigger_last_time BIGINT NOT NULL DEFAULT 0,
    trigger_next_time BIGINT NOT NULL DEFAULT 0
);
CREATE TABLE xxl_job_log (id BIGINT PRIMARY KEY);
CREATE TABLE xxl_job_user (id INT PRIMARY KEY);
INSERT INTO xxl_job_group (id, app_name, address_list) VALUES (1, 'shop', 'http://127.0.0.1:1/');
