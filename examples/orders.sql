-- Paid orders per customer per five minutes of event time.
-- One order in web.json comes too late for its window; batch mode counts it.

CREATE TABLE orders (
  order_id BIGINT,
  customer_id BIGINT,
  amount_cents BIGINT,
  status STRING,
  ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH (
  'connector' = 'filesystem',
  'path' = 'examples/orders',
  'format' = 'json'
);

SELECT window_start, customer_id, COUNT(*) AS orders, SUM(amount_cents) AS total_cents
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '5' MINUTE))
WHERE status = 'paid'
GROUP BY customer_id, window_start, window_end;
