// A schedule in Chinese, from its parts.

import { byCode } from "./zh-server.js";

/** @import { ByCode, Why } from "./zh-server.js" */
/** @typedef {number[] | null} Values Ascending; null for all. */

/** @type {[number, string][]} */
const UNITS = [
  [86_400_000, "天"],
  [3_600_000, "小时"],
  [60_000, "分钟"],
  [1000, "秒"],
  [1, "毫秒"],
];

/** @param {number} millis */
export function span(millis) {
  const counts = UNITS.map(([size, unit], at) => [
    Math.floor((at === 0 ? millis : millis % UNITS[at - 1][0]) / size),
    unit,
  ]);
  return (
    counts
      .filter(([count]) => count)
      .flat()
      .join(" ") || "0 秒"
  );
}

/** @param {number} millis */
const each = (millis) => `每 ${span(millis)}`.replace(/^每 1 (\S+)$/, "每$1");

/** With three or more in a row as a range. @param {number[]} values @param {(value: number) => string} [name] */
function list(values, name = String) {
  /** @type {number[][]} */
  const runs = [];
  for (const value of values) {
    if (runs.at(-1)?.at(-1) === value - 1) runs.at(-1)?.push(value);
    else runs.push([value]);
  }
  return runs
    .flatMap((run) => (run.length > 2 ? `${name(run[0])}至${name(run[run.length - 1])}` : run.map(name)))
    .join("、");
}

/** The step, if the values are all its multiples below `size`. @param {Values} values @param {number} size */
function stepOf(values, size) {
  if (!values) return 1;
  const step = values[1];
  return values.length * step === size && values.every((value, at) => value === at * step) ? step : undefined;
}

/** @param {Why} cron */
function times({ seconds, minutes, hours }) {
  const [secondStep, minuteStep, hourStep] = [stepOf(seconds, 60), stepOf(minutes, 60), stepOf(hours, 24)];
  const isZero = (/** @type {Values} */ values) => values?.length === 1 && values[0] === 0;
  const two = (/** @type {number} */ value) => String(value).padStart(2, "0");
  if (hourStep && isZero(minutes) && isZero(seconds)) return each(hourStep * 3_600_000);
  if (hours && minutes && seconds?.length === 1 && hours.length * minutes.length <= 6) {
    const second = isZero(seconds) ? "" : `:${two(seconds[0])}`;
    return hours
      .flatMap((/** @type {number} */ hour) =>
        minutes.map((/** @type {number} */ minute) => `${two(hour)}:${two(minute)}${second}`),
      )
      .join("、");
  }
  const within = hours ? `${list(hours)} 时的` : "";
  const ofSecond = isZero(seconds) ? "" : secondStep ? each(secondStep * 1000) : `第 ${list(seconds)} 秒`;
  if (!minutes && secondStep) return within + ofSecond;
  const ofMinute = minuteStep ? each(minuteStep * 60_000) : `${hours ? "" : "每小时的"}第 ${list(minutes)} 分`;
  return within + ofMinute + (ofSecond && `的${ofSecond}`);
}

/** Sunday is 0 or 7. @param {number} day */
const weekday = (day) => `周${"日一二三四五六"[day % 7]}`;

/** @param {Why} rule */
function dateRule({ date, before_last: before, nearest_weekday: isNearest }) {
  if (before === 0) return isNearest ? "最后一个工作日" : "最后一天";
  const day = date ? `${date} 日` : `倒数第 ${before + 1} 天`;
  return isNearest ? `最接近 ${day}的工作日` : day;
}

/** Nothing for every day. @param {Why} cron */
function days(cron) {
  const { dates, months, weekdays, either_day: isEither } = cron;
  const month = months ? `${cron.years ? "" : "每年 "}${list(months)} 月` : "每月";
  const byDate =
    dates && [dates.length > 0 && `${list(dates)} 日`, ...cron.date_rules.map(dateRule)].filter(Boolean).join("、");
  const nths = cron.weekday_rules.map(
    (/** @type {Why} */ rule) => `${rule.nth < 0 ? "最后一" : `第 ${rule.nth} `}个${weekday(rule.weekday)}`,
  );
  const weekly = weekdays?.length > 0 && list(weekdays.map((/** @type {number} */ day) => day || 7).sort(), weekday);
  const byWeekday = weekdays && [weekly && `每${weekly}`, ...nths].filter(Boolean).join("、");
  const inMonth = (/** @type {string} */ words) => month + words.replace(/^\d/, " $&");
  if (isEither ? !dates || !weekdays : !dates && !weekdays) return months ? `${month}的每天` : "";
  if (!weekdays) return inMonth(byDate);
  if (!dates) return months || nths.length > 0 ? `${month}的${byWeekday}` : byWeekday;
  return isEither ? `${inMonth(byDate)}以及${byWeekday}` : `${inMonth(byDate)}（仅限${byWeekday}）`;
}

/** @param {number[]} item */
const years = ([first, last, step]) =>
  first === last ? `${first} 年` : `${first} 至 ${last} 年${step > 1 ? `（每 ${step} 年）` : ""}`;

/** @type {ByCode} */
const PARTS = {
  cron(cron) {
    const time = times(cron);
    const words = [cron.years?.map(years).join("、"), days(cron) || (time.startsWith("每") ? "" : "每天"), time];
    return `${words.filter(Boolean).join(" ")}（${cron.zone}）`;
  },
  every: ({ millis, zone }) => each(millis) + (zone ? `（${zone}）` : ""),
  delay: ({ millis }) => `每次运行结束 ${span(millis)}后`,
  at: ({ time }) => `在 ${time} 运行一次`,
  once_after: ({ millis }) => (millis ? `${span(millis)}后运行一次` : "立即运行一次"),
  node_start: "每个节点启动时",
  on_demand: "手动触发",
  after: ({ jobs, any }) => `在 ${jobs.join(any ? " 或 " : "、")} 成功后`,
  event: ({ topic }) => `收到事件 "${topic}" 时`,
};

/** Nothing if it has a code that this page does not know. @param {Why[]} parts */
export function scheduleInChinese(parts) {
  const words = parts.map((part) => {
    const own = byCode(PARTS, part);
    return own && part.initial_delay_millis ? `${own}，${span(part.initial_delay_millis)}后开始` : own;
  });
  return words.includes(undefined) ? undefined : words.join("；");
}
